// The round trip to a peer with no queue in the way. A new route can lengthen it.
//
// A longer one is believed only if it stays so with little in flight, or a queue that the budget had let in
// would open the budget further.
#pragma once

#include <algorithm>

#include "transport/core/time.hpp"

namespace metaroce::engine {

class Distance {
 public:
  // Zero if it is unknown.
  core::Duration round_trip() const { return least_ == unknown ? core::Duration{} : least_; }
  // Little may be sent meanwhile.
  bool is_measuring() const { return measured_by_ != core::never; }

  void sample(core::Duration rtt, core::Time now) {
    using namespace std::chrono_literals;
    if (rtt == unknown) return;
    least_ = std::min(least_, rtt);
    if (rtt < 2 * least_ + 1ms) confirmed_at_ = now;
    if (!is_measuring()) {
      if (now - confirmed_at_ < std::max<core::Duration>(1s, 16 * least_)) return;
      measured_by_ = now + 3 * rtt;
      candidate_ = unknown;
    }
    candidate_ = std::min(candidate_, rtt);
    if (now < measured_by_) return;
    least_ = candidate_;
    measured_by_ = core::never;
    confirmed_at_ = now;
  }

 private:
  static constexpr core::Duration unknown = core::Duration::max();

  core::Duration least_ = unknown;
  core::Duration candidate_ = unknown;
  core::Time confirmed_at_;
  core::Time measured_by_ = core::never;
};

}  // namespace metaroce::engine
