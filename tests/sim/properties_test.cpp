// What must hold on any network and with any settings. stream.cpp and world.cpp have the assertions.
#include "tests/sim/nonsense.hpp"
#include "tests/sim/seeds.hpp"
#include "tests/sim/world.hpp"

namespace metaroce::sim::test {

TEST_CASE("random work on a faulty network lands once and in order") {
  for_seeds(400, [](uint64_t seed) { World(seed, World::Size::varied, is_replay()).run(); });
}

TEST_CASE("the FSN and the MSN come round on a faulty network") {
  for_seeds(3, [](uint64_t seed) { World(seed, World::Size::long_lived, is_replay()).run(); });
}

TEST_CASE("senseless packets and failing memory end in completions") {
  for_seeds(400, [](uint64_t seed) { run_nonsense(seed, is_replay()); });
}

}  // namespace metaroce::sim::test
