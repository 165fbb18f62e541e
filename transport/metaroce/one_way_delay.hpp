// How long packets take to reach the peer, apart from any queue in front of their acks.
//
// The two clocks need not agree. Their difference is taken to be what makes the first delay equal to its
// round trip, so only changes of delay mean anything.
#pragma once

#include <algorithm>
#include <optional>

#include "transport/metaroce/packets.hpp"

namespace metaroce::protocol {

class OneWayDelay {
 public:
  // For the `arrival` of an ack.
  static uint32_t stamp(Time now) {
    return std::max<uint32_t>(now.time_since_epoch().count() >> 10 & 0xFFFFFF, 1);
  }

  Duration sample(Time sent, uint32_t arrival, Duration rtt) {
    if (arrival == 0) return offset_ ? latest_ : rtt;
    const Duration difference = Duration(int64_t{arrival} << 10) - sent.time_since_epoch();
    if (!offset_) offset_ = difference - (latest_ = rtt);
    // A stamp has 34 bits of nanoseconds, so the nearest value to the last is the right one.
    return latest_ += Duration((difference - *offset_ - latest_).count() << 30 >> 30);
  }

  // Plus a delay, the peer's time when a packet that leaves now arrives.
  Time at_peer(Time now) const { return now + offset_.value_or(Duration{}); }

 private:
  std::optional<Duration> offset_;
  Duration latest_{0};
};

}  // namespace metaroce::protocol
