// Devices and contexts may last until the program exits, with pointers only into their middle. Valgrind would
// report them as lost.
#pragma once

#include <array>
#include <atomic>

namespace metaroce::provider {

inline void replace_reachable(const void* before, const void* after) {
  static constinit std::array<std::atomic<const void*>, 256> starts{};
  for (std::atomic<const void*>& place : starts) {
    if (const void* expected = before; place.compare_exchange_strong(expected, after)) return;
  }
}

inline void keep_reachable(const void* start) { replace_reachable(nullptr, start); }
inline void let_go(const void* start) { replace_reachable(start, nullptr); }

}  // namespace metaroce::provider
