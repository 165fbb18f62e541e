#pragma once

#include <chrono>

#include "transport/core/time.hpp"

namespace metaroce::nic {

using core::Duration;
using core::Time;

// How far the engine's clock is ahead of CLOCK_MONOTONIC. It starts at the time of day, which hosts
// roughly agree on, but no step of that moves it.
inline Duration clock_offset() {
  static const Duration offset = std::chrono::system_clock::now().time_since_epoch() -
                                 std::chrono::steady_clock::now().time_since_epoch();
  return offset;
}

inline Time now() { return Time(std::chrono::steady_clock::now().time_since_epoch() + clock_offset()); }
inline Duration monotonic(Time time) { return time.time_since_epoch() - clock_offset(); }

}  // namespace metaroce::nic
