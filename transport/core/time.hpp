// The core has no clock. Its caller tells it the time.
#pragma once

#include <chrono>
#include <cstdint>

namespace metaroce::core {

using Duration = std::chrono::nanoseconds;

// A steady time. Its epoch matters only to the "delay" controller, which does best where hosts agree on it.
struct Clock {
  using duration = Duration;
};
using Time = std::chrono::time_point<Clock>;

constexpr Time never = Time::max();

// When a limit that began at `start` ends. A limit of 0 is none.
constexpr Time end_of(Duration limit, Time start) {
  return limit == Duration::zero() ? never : start + limit;
}

// The timestamp of a packet (§8.2.2). Never 0, which some peers take for no timestamp.
constexpr uint32_t timestamp(Time time) { return static_cast<uint32_t>(time.time_since_epoch().count()) | 1; }
constexpr Duration age(uint32_t stamp, Time now) { return Duration(timestamp(now) - stamp); }
constexpr Time time_of(uint32_t stamp, Time now) { return now - age(stamp, now); }
constexpr bool is_after(uint32_t stamp, uint32_t other) { return static_cast<int32_t>(stamp - other) > 0; }

}  // namespace metaroce::core
