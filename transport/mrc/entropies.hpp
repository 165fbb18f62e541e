// A QP's entropy values, and which of them the next packets take (§9.3). Each stays on one plane.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "transport/core/ring.hpp"
#include "transport/core/rtt.hpp"
#include "transport/mrc/context.hpp"

namespace metaroce::mrc {

class Entropies {
 public:
  using Index = uint16_t;

  struct Value {
    uint64_t delivered = 0;  // The order of the latest packet or probe that is known to have got through.
    uint64_t weighed = 0;    // Only what was sent after this tells anything new of its delay.
    uint64_t probe_order = 0;
    Time probed_at = never;  // While the answer is awaited.
    Duration rtt{0};
    Traffic traffic;
    uint16_t probe_id = 0;
    uint8_t skips = 0;    // Table 9-3's SKIP, for so many turns,
    bool is_bad = false;  // and its ASSUMED_BAD. DENIED are those of a port that is not ready.
    bool needs_probe = false;
  };

  Entropies(Context& context, std::vector<wire::Path> paths);

  size_t size() const { return values_.size(); }
  Value& operator[](Index index) { return values_[index]; }
  const Value& operator[](Index index) const { return values_[index]; }
  const std::vector<wire::Path>& paths() const { return paths_; }
  size_t plane_of(Index index) const { return index % paths_.size(); }
  wire::Route route(Index index) const;
  bool is_active(Index index) const { return !values_[index].is_bad && is_ready(index); }

  // The next in turn, of the next plane in turn. If none is active, the others take turns.
  Index next() { return next_of(choose_plane(false)); }
  // The same, of the plane that has least in flight. So each plane gets data as fast as it delivers it.
  Index next_for_data() { return next_of(choose_plane(true)); }
  void count_in_flight(Index index, int32_t packets) { planes_[plane_of(index)].in_flight += packets; }
  // One bit for each plane.
  void set_local_ports(uint16_t ready) { ready_ = ready; }

  void skip(Index index) { values_[index].skips = std::max<uint8_t>(values_[index].skips, 1); }
  // Where no switch marks, a path's queue still shows in its delay over its plane's average. A value that is
  // slower misses some turns, and one that is faster gets another at once.
  void weigh(Index index, Duration rtt, Duration average_of_qp);
  void retire(Index index);
  void restore(Index index);

  // A value is probed when it is retired, and then at intervals until an answer comes.
  Time probe_at() const { return bad_ == 0 ? never : has_new_bad_ ? context_.now : probe_at_; }
  void for_each_to_probe(const auto& probe) {
    const bool is_time = context_.now >= probe_at_;
    for (size_t i = 0; i < size(); ++i) {
      const bool is_due = std::exchange(values_[i].needs_probe, false) || is_time;
      if (is_due && values_[i].is_bad && is_ready(i)) probe(static_cast<Index>(i));
    }
    has_new_bad_ = false;
    if (is_time) probe_at_ = context_.now + context_.profile.plane_probe_interval;
  }

 private:
  struct Plane {
    Index turn = 0;
    uint8_t picks = 0;
    Ring<Index> favoured;
    uint32_t bad = 0;
    uint32_t in_flight = 0;
    Rtt rtt;
  };

  bool is_ready(Index index) const { return (ready_ >> plane_of(index) & 1) != 0; }
  bool is_retired(const Plane& plane) const { return plane.bad * planes_.size() == size(); }
  Plane& choose_plane(bool by_load);
  Index next_of(Plane& plane);
  Index step(Plane& plane) { return plane.turn = (plane.turn + planes_.size()) % size(); }

  Context& context_;
  const std::vector<wire::Path> paths_;
  std::vector<Value> values_;
  const uint16_t first_;  // QPs start at different source ports, so that they do not move in step.
  std::vector<Plane> planes_;
  size_t plane_;  // The latest chosen.
  uint16_t ready_ = UINT16_MAX;
  uint32_t bad_ = 0;
  bool has_new_bad_ = false;
  Time probe_at_;
};

}  // namespace metaroce::mrc
