// Tells when a program answers each message at once, so that the ack can wait and leave with the answer.
// In software a second system call would nearly double the latency of such an exchange.
#pragma once

#include <algorithm>

#include "transport/core/time.hpp"
#include "transport/metaroce/packets.hpp"

namespace metaroce::protocol {

class AckDelay {
 public:
  // The peer has asked for an ack. An answer within `patience` counts as prompt.
  void heard(Time now, Duration patience) {
    if (answer_by_ != never) streak_ = 0;
    answer_by_ = now + patience;
  }
  void answered(Time now) {
    if (answer_by_ == never) return;
    streak_ = now < answer_by_ ? std::min(streak_ + 1, convincing) : 0;
    answer_by_ = never;
  }

  // Until when an answer can be expected. It is in the past if none can.
  Time expected_until() const {
    return streak_ == convincing && answer_by_ != never ? answer_by_ : Time::min();
  }

 private:
  static constexpr unsigned convincing = 4;

  Time answer_by_ = never;
  unsigned streak_ = 0;
};

}  // namespace metaroce::protocol
