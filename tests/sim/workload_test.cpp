// The large runs of docs/simulation.md in small, and the model that they are set beside.
#include "tools/sim/workload.hpp"

#include "tests/sim/lab.hpp"
#include "tests/support/catch.hpp"
#include "tools/sim/roce.hpp"

namespace metaroce::sim::test {

namespace {

constexpr Workload exchange{Workload::Pattern::all_to_all, 1 << 20, 4};

Outcome run_exchange(bool is_roce, double loss, bool kills_a_plane) {
  Fabric fabric({.hosts = 8, .planes = 2, .down = {.mark_after = 10us, .loss = loss}});
  fabric.set_dead(1, kills_a_plane);
  if (is_roce) {
    Roce roce(fabric, {.window = 32, .timeout = 100us});
    return run(exchange, fabric, roce);
  }
  Cluster cluster(fabric, {});
  cluster.profile = {.default_rtt = 30us, .rto_min = 100us, .rho = 5us};
  return run(exchange, fabric, cluster);
}

}  // namespace

TEST_CASE("both transports come near the links' rate on a sound fabric") {
  for (const bool is_roce : {false, true}) {
    const Outcome outcome = run_exchange(is_roce, 0, false);
    CHECK(outcome.times.size() == 8 * 7);
    CHECK(outcome.gbps > 150);
    CHECK(outcome.gbps < 200);
  }
}

TEST_CASE("the last senders of a large incast take up the room that the others leave") {
  const Link link{.mbps = 100'000, .delay = 1us, .queue = 100us, .mark_after = 10us};
  Fabric fabric({1024, 8, 32, 32, {link.mbps, link.delay}, link, link, 46});
  Cluster cluster(fabric, {.receive_mbps = 800'000, .turn = 4});
  cluster.profile = {.delay_target = 20us,
                     .omega = 10us,
                     .average_window = 1,
                     .default_rtt = 50us,
                     .rto_min = 150us,
                     .rho = 5us};
  CHECK(run({Workload::Pattern::incast, 1 << 20}, fabric, cluster).gbps > 0.85 * 800);
}

TEST_CASE("go-back-N suffers more from loss, and a single path from a dead plane") {
  const Outcome lossy = run_exchange(true, 0.05, false);
  CHECK(lossy.failed_share == 0);
  CHECK(lossy.gbps < run_exchange(false, 0.05, false).gbps);
  CHECK(run_exchange(true, 0, true).times.size() == 8 * 3);
  CHECK(run_exchange(false, 0, true).failed_share == 0);
}

}  // namespace metaroce::sim::test
