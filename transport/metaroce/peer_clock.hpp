// Tells by a data packet's timestamp how late it is. Where packets do not say which life of a QP or a tag
// they are from, that shows the ones that were held up in the network during a reset.
#pragma once

#include "transport/core/time.hpp"
#include "transport/metaroce/packets.hpp"

namespace metaroce::protocol {

class PeerClock {
 public:
  // Keeps the packet that was quickest lately. An older one gives way, since the clocks drift apart.
  void sample(uint32_t stamp, Time now) {
    if (sampled_at_ != Time::min() && lateness(stamp, now) > (now - sampled_at_) / 1024) return;
    transit_ = timestamp(now) - stamp;
    sampled_at_ = now;
  }

  // Whether the packet would have arrived before `time`, had it not been held up.
  bool was_due_before(Time time, uint32_t stamp, Time now) const {
    return stamp != 0 && sampled_at_ > now - std::chrono::seconds(10) && now - lateness(stamp, now) < time;
  }

 private:
  Duration lateness(uint32_t stamp, Time now) const {
    return Duration(static_cast<int32_t>(timestamp(now) - stamp - transit_));
  }

  uint32_t transit_ = 0;  // With the difference between the clocks.
  Time sampled_at_ = Time::min();
};

}  // namespace metaroce::protocol
