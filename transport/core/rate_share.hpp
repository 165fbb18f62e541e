// The rate hint that a receiver gives: its rate shared among those who send to it (§6.3.1).
#pragma once

#include <algorithm>
#include <cstdint>

namespace metaroce::core {

// Something that data must pass through to reach memory: a link, a host, one thread.
struct Bottleneck {
  uint64_t mbps = 0;  // 0 if unknown.
  uint32_t senders = 0;

  // In whole Gbit/s; 0 for no hint.
  uint16_t share() const {
    const uint64_t divisor = uint64_t{1000} * std::max(senders, 1U);
    return static_cast<uint16_t>(std::min<uint64_t>((mbps + divisor - 1) / divisor, UINT16_MAX));
  }
};

inline uint16_t rate_hint(const Bottleneck& one, const Bottleneck& other) {
  const auto [low, high] = std::minmax({one.share(), other.share()});
  return low != 0 ? low : high;
}

}  // namespace metaroce::core
