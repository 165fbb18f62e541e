#include "transport/mrc/entropies.hpp"

#include <algorithm>
#include <tuple>

namespace metaroce::mrc {
namespace {

constexpr uint32_t most_favoured = 16, picks_for_each_turn = 8;
constexpr int64_t most_skips = 3;

// The same number for each plane. A probe's ID has 12 bits for the index.
size_t count_for(size_t wanted, size_t planes) { return std::max<size_t>(wanted / planes, 1) * planes; }

}  // namespace

Entropies::Entropies(Context& context, std::vector<wire::Path> paths)
    : context_(context),
      paths_(std::move(paths)),
      values_(count_for(context.profile.mrc_entropies, paths_.size())),
      first_(context.nic.next_entropy++),
      planes_(paths_.size()),
      plane_(plane_of(first_)) {
  for (size_t i = 0; i < planes_.size(); ++i) {
    planes_[i].turn = first_ % size() - plane_ + i;
    planes_[i].favoured.reserve(most_favoured);
  }
}

wire::Route Entropies::route(Index index) const {
  const Profile& profile = context_.profile;
  // Those of a plane are neighbours, which a link maps to different paths.
  const size_t place = plane_of(index) * (size() / paths_.size()) + index / paths_.size();
  return {paths_[plane_of(index)], static_cast<uint16_t>(first_ + place),
          static_cast<uint8_t>(context_.trimming.is_used ? profile.mrc_trimmable_dscp : profile.data_dscp)};
}

Entropies::Plane& Entropies::choose_plane(bool by_load) {
  const size_t count = planes_.size();
  const auto rank = [&](size_t at) {
    return std::tuple(!is_ready(at), is_retired(planes_[at]), by_load ? planes_[at].in_flight : 0);
  };
  const size_t first = plane_ = (plane_ + 1) % count;
  for (size_t i = 1; i < count; ++i) {
    if (const size_t other = (first + i) % count; rank(other) < rank(plane_)) plane_ = other;
  }
  return planes_[plane_];
}

Entropies::Index Entropies::next_of(Plane& plane) {
  if (!is_ready(plane.turn) || is_retired(plane)) return step(plane);
  // However fast some are, the rotation goes on.
  const bool may_favour = ++plane.picks % picks_for_each_turn != 0;
  while (may_favour && !plane.favoured.empty()) {
    const Index index = plane.favoured.front();
    plane.favoured.pop();
    if (is_active(index) && values_[index].skips == 0) return index;
  }
  // Each round uses up a skip of every active value, so this ends.
  for (;;) {
    Value& value = values_[step(plane)];
    if (value.is_bad) continue;
    if (value.skips == 0) return plane.turn;
    --value.skips;
    ++context_.counters.mrc_entropies_skipped;
  }
}

void Entropies::weigh(Index index, Duration rtt, Duration average_of_qp) {
  const Profile& profile = context_.profile;
  Plane& plane = planes_[plane_of(index)];
  plane.rtt.sample(rtt, profile.alpha_flow);
  const Duration average = planes_.size() == 1 ? average_of_qp : plane.rtt.smoothed;
  const Duration step = std::max(profile.delay_target, average) / 2;
  if (rtt < average * 3 / 4 - profile.delay_target / 16 && plane.favoured.size() < most_favoured)
    plane.favoured.push() = index;
  values_[index].skips = std::clamp<int64_t>((rtt - average) / step, values_[index].skips, most_skips);
}

void Entropies::retire(Index index) {
  Value& value = values_[index];
  if (std::exchange(value.is_bad, true)) return;
  ++context_.counters.mrc_entropies_retired;
  ++bad_;
  ++planes_[plane_of(index)].bad;
  value.needs_probe = has_new_bad_ = true;
}

void Entropies::restore(Index index) {
  if (!std::exchange(values_[index].is_bad, false)) return;
  ++context_.counters.mrc_entropies_restored;
  --bad_;
  --planes_[plane_of(index)].bad;
}

}  // namespace metaroce::mrc
