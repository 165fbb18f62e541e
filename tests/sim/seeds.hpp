#pragma once

#include <cerrno>
#include <cstdlib>
#include <stdexcept>
#include <string>

#include "tests/support/catch.hpp"

namespace metaroce::sim::test {

// Calls `run(seed)`, which throws to fail, for each of `count` seeds. SIM_SEED names a single one instead,
// and SIM_SEEDS another count.
template <class Run>
void for_seeds(uint64_t count, Run run) {
#ifdef __SANITIZE_ADDRESS__
  count = (count + 9) / 10;  // Each takes ten times as long.
#endif
  const char* const only = std::getenv("SIM_SEED");
  const char* const many = std::getenv("SIM_SEEDS");
  const uint64_t first = only != nullptr ? std::stoull(only) : 1;
  const uint64_t last = only != nullptr ? first : many != nullptr ? std::stoull(many) : count;
  for (uint64_t seed = first; seed <= last; ++seed) {
    INFO("Replay, with a line for each packet: SIM_SEED="
         << seed << " build/tests/bin/" << program_invocation_short_name << " '"
         << Catch::getResultCapture().getCurrentTestName() << "'");
    CHECK_NOTHROW(run(seed));
  }
}

inline bool is_replay() { return std::getenv("SIM_SEED") != nullptr; }

}  // namespace metaroce::sim::test
