// Spreads a QP's packets in time (§6.2.1). Timers are coarse, so it lets them go in short bursts.
#pragma once

#include <algorithm>

#include "transport/core/time.hpp"

namespace metaroce::core {

class Pacer {
 public:
  // A rate of 0 is no limit.
  void set(uint64_t bits_per_second, Time pause_until) {
    ns_per_byte_ =
        bits_per_second == 0 ? 0 : 8e9 / static_cast<double>(std::max(bits_per_second, least_rate));
    pause_until_ = pause_until;
  }

  Time ready_at() const { return std::max(pause_until_, ns_per_byte_ == 0 ? Time::min() : next_); }

  void sent(size_t bytes, Time now) {
    if (ns_per_byte_ == 0) return;
    next_ = std::max(next_, now - burst) +
            Duration(static_cast<int64_t>(ns_per_byte_ * static_cast<double>(bytes)));
  }

 private:
  static constexpr Duration burst = std::chrono::microseconds(250);
  static constexpr uint64_t least_rate = 100'000;

  double ns_per_byte_ = 0;
  Time next_ = Time::min();
  Time pause_until_ = Time::min();
};

}  // namespace metaroce::core
