#pragma once

#include "transport/core/time.hpp"

namespace metaroce::core {

// The verbs attributes that a protocol obeys. They may change at any time.
struct Attributes {
  // 0: the QP never gives up. A QP that only responds is never given one, and keeps this.
  Duration timeout = std::chrono::seconds(1);
  uint8_t retry_count = 7;
  uint8_t rnr_retry = 7;  // 7: no limit.
  uint8_t max_reads = 1;  // Reads and atomics under way.
  Duration rnr_backoff = std::chrono::microseconds(640);
  bool paused = false;  // No new request starts.
};

// InfiniBand's scale: 10 us for code 1, doubling with every second code from 20 us, and 0 for the longest.
constexpr Duration rnr_timer_of(uint8_t code) {
  const int step = code == 0 ? 32 : code;
  return std::chrono::microseconds(step == 1 ? 10 : (step % 2 == 0 ? 10 : 15) << step / 2);
}

}  // namespace metaroce::core
