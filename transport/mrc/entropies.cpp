#include "transport/mrc/entropies.hpp"

#include <algorithm>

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
      turn_(first_ % size()) {
  favoured_.reserve(most_favoured);
}

wire::Route Entropies::route(Index index) const {
  const Profile& profile = context_.profile;
  // Those of a plane are neighbours, which a link maps to different paths.
  const size_t place = plane_of(index) * (size() / paths_.size()) + index / paths_.size();
  return {paths_[plane_of(index)], static_cast<uint16_t>(first_ + place),
          static_cast<uint8_t>(context_.trimming.is_used ? profile.mrc_trimmable_dscp : profile.data_dscp)};
}

Entropies::Index Entropies::next() {
  // However fast some are, the rotation goes on.
  const bool may_favour = ++picks_ % picks_for_each_turn != 0;
  while (may_favour && !favoured_.empty()) {
    const Index index = favoured_.front();
    favoured_.pop();
    if (is_active(index) && values_[index].skips == 0) return index;
  }
  // Each round uses up a skip of every active value, so this ends.
  for (bool is_any_active = true; std::exchange(is_any_active, false);) {
    for (size_t tried = 0; tried < size(); ++tried) {
      if (!is_active(step())) continue;
      if (values_[turn_].skips == 0) return turn_;
      --values_[turn_].skips;
      ++context_.counters.mrc_entropies_skipped;
      is_any_active = true;
    }
  }
  for (size_t tried = 0; tried < size(); ++tried) {
    if (is_ready(step())) return turn_;
  }
  return step();
}

void Entropies::weigh(Index index, Duration rtt, Duration average) {
  const Duration step = std::max(context_.profile.delay_target, average) / 2;
  if (rtt < average * 3 / 4 - context_.profile.delay_target / 16 && favoured_.size() < most_favoured)
    favoured_.push() = index;
  values_[index].skips = std::clamp<int64_t>((rtt - average) / step, values_[index].skips, most_skips);
}

void Entropies::retire(Index index) {
  Value& value = values_[index];
  if (std::exchange(value.is_bad, true)) return;
  ++context_.counters.mrc_entropies_retired;
  ++bad_;
  value.needs_probe = has_new_bad_ = true;
}

void Entropies::restore(Index index) {
  if (!std::exchange(values_[index].is_bad, false)) return;
  ++context_.counters.mrc_entropies_restored;
  --bad_;
}

}  // namespace metaroce::mrc
