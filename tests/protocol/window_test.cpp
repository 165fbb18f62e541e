// The baseline's windows and the flows that share them (§6.1, §7.1, §7.4).
#include "tests/protocol/bench.hpp"
#include "tests/support/catch.hpp"

namespace metaroce::protocol::test {

TEST_CASE("data is ECN-capable, and keeps to its flow's source port") {
  Bench bench({.profile = {.fast_start_burst = 2, .data_dscp = 10}, .connects = false});
  bench.nic.next_entropy = 500;
  bench.connect();
  for (const Seen& packet : bench.write(6)) {
    CHECK(packet.route ==
          wire::Route{path(0), static_cast<uint16_t>(500 + packet.base.flow), 10, wire::Ecn::ect0});
  }
}

TEST_CASE("a full window grows by epsilon in a round trip, and at most doubles") {
  const auto after_a_round = [](double epsilon, uint32_t packets) {
    Setup setup = one_flow(8);
    setup.profile.epsilon = epsilon;
    Bench bench(setup);
    bench.write(packets);
    bench.ack({.cumulative = 7});
    return bench.window().total();
  };
  CHECK(after_a_round(1, 99) == 9);
  CHECK(after_a_round(3, 99) == 11);
  CHECK(after_a_round(100, 99) == 16);
  // This window held nothing back.
  CHECK(after_a_round(1, 8) == 8);
}

TEST_CASE("no flow's window grows beyond FWND_max") {
  for (const uint32_t most : {64, 128, 256}) {
    Bench bench({.profile = {.epsilon = 100, .fwnd_max = most, .tx_flows = 1}});
    Packets flight = bench.write(2000);
    for (int round = 0; round < 6; ++round) flight = bench.ack_each(flight);
    CHECK(bench.window().total() == most);
  }
}

TEST_CASE("marks take beta and losses lambda from their own flow") {
  Bench bench({.profile = {.beta = 0.25, .lambda = 0.5, .fast_start_burst = 8, .fast_start_window = 16}});
  bench.write(16);
  bench.ack({.flow = 1, .cumulative = 7, .marks = 8});
  CHECK(bench.windows() == "8 6");
  bench.ack({.received = {6}});
  CHECK(bench.windows() == "5 6");
}

TEST_CASE("a flow that loses its window retires, unless QWND is at its least") {
  Bench bench({.profile = {.beta = 1, .qwnd_min = 2, .fast_start_window = 8}});
  bench.write(99);
  CHECK(bench.ack({.flow = 1, .cumulative = 3, .marks = 4}).empty());
  CHECK(bench.windows() == "4");
  CHECK(fsns(bench.ack({.cumulative = 3, .marks = 4})) == "0:4 0:5");
  CHECK(bench.counters.held_at_qwnd_min == 1);
}

TEST_CASE("a flow that is slower than its QP does not take the growth") {
  for (const bool skips : {false, true}) {
    Bench bench({.profile = {.epsilon = 2, .skip_high_rtt = skips, .fast_start_window = 8, .tx_flows = 2}});
    bench.write(99);
    bench.ack({.cumulative = 0, .rtt = 10us});
    bench.ack({.flow = 1, .cumulative = 3, .rtt = 50us});
    CHECK(bench.window().of(1) == (skips ? 4 : 5));
  }
}

TEST_CASE("a growing window brings in the lowest idle flow, up to a burst") {
  Bench bench({.profile = {.epsilon = 100, .fast_start_window = 4, .average_window = 2}});
  bench.write(99);
  bench.ack({.cumulative = 3});
  CHECK(bench.windows() == "5 3");
  bench.ack({.cumulative = 5});
  CHECK(bench.windows() == "5 4 1");
}

TEST_CASE("a retired flow comes back at its next FSN, on a new source port") {
  Bench bench(
      {.profile = {.epsilon = 100, .beta = 1, .fast_start_window = 8, .tx_flows = 2, .average_window = 1}});
  const uint16_t port = bench.write(99).back().route.entropy;
  bench.ack({.flow = 1, .cumulative = 3, .marks = 4});
  const Seen revived = bench.ack({.cumulative = 3}).back();
  CHECK(revived.base.flow == 1);
  CHECK(revived.data.meth.una.value == 4);
  CHECK(revived.route.entropy != port);
}

TEST_CASE("a QP in a crowd gathers its window on one flow a plane, once nothing is in flight") {
  Bench bench({.profile = {.fwnd_max = 10, .fast_start_window = 24}, .planes = 2});
  const Packets packets = bench.write(24);
  bench.connection.gather_flows();
  CHECK(bench.windows() == "4 4 4 4 4 4");
  bench.ack_each(packets);
  bench.connection.gather_flows();
  CHECK(bench.windows() == "10 10 0 0 2 2");
}

}  // namespace metaroce::protocol::test
