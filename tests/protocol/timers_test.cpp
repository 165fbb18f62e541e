// Round trips, timeouts, tail probes and giving up (§4.5, §4.7, §4.8, §10.4).
#include "tests/protocol/bench.hpp"
#include "tests/support/catch.hpp"

namespace metaroce::protocol::test {

namespace {

Setup quick() {
  Setup setup = one_flow();
  setup.profile.rto_min = 10us;
  setup.profile.rho = 50us;
  return setup;
}

// Gives the QP one round trip of 100 us, with FSN 0. Its timeout is then 100 + 4 x 50 + rho.
void prime(Bench& bench) { bench.ack_each(bench.write(1), 100us); }

}  // namespace

TEST_CASE("round trips are smoothed for each flow and for the QP, and counted") {
  Bench bench({.profile = {.fast_start_burst = 2, .alpha_qp = 0.25, .alpha_flow = 0.5}});
  bench.write(4);
  const Sender& sender = bench.connection.sender();
  bench.ack({.cumulative = 0, .rtt = 100us});
  CHECK(sender.rtt().smoothed == 100us);
  CHECK(sender.rtt().deviation == 50us);
  bench.ack({.cumulative = 1, .rtt = 300us});
  CHECK(sender.rtt().smoothed == 150us);
  CHECK(sender.rtt().deviation == 125us);
  CHECK(sender.flows()[0].rtt.smoothed == 200us);
  CHECK(sender.flows()[0].rtt.deviation == 200us);
  bench.ack({.flow = 1, .cumulative = 0, .rtt = 20us});
  CHECK(sender.flows()[1].rtt.smoothed == 20us);
  CHECK(bench.counters.round_trips[5] + bench.counters.round_trips[7] + bench.counters.round_trips[9] == 3);
}

TEST_CASE("timestamps count nanoseconds") {
  Bench bench;
  const uint32_t first = bench.write(1).at(0).data.meth.timestamp;
  bench.now += 42ns;
  CHECK(bench.write(1).at(0).data.meth.timestamp == first + 42);
}

TEST_CASE("the timeout is the round trip, four deviations and rho, within its bounds") {
  const auto timeout = [](Duration least, Duration most) {
    Setup setup = quick();
    setup.profile.rto_min = least;
    setup.profile.rto_max = most;
    Bench bench(setup);
    prime(bench);
    bench.write(1);
    return bench.connection.deadline() - bench.now;
  };
  CHECK(timeout(10us, 100ms) == 350us);
  CHECK(timeout(5ms, 100ms) == 5ms);
  CHECK(timeout(10us, 200us) == 200us);
}

TEST_CASE("a steady round trip leaves the timeout a margin of half of it") {
  CHECK(Rtt{.smoothed = 10ms}.timeout({.rho{}}) == 15ms);
}

TEST_CASE("before any round trip the timeout follows the default one") {
  Bench bench({.profile = {.default_rtt = 2ms}});
  bench.write(1);
  CHECK(bench.connection.deadline() - bench.now == 6ms);
}

TEST_CASE("a new packet restarts its flow's timer, and an ack never puts it off") {
  Bench bench(quick());
  prime(bench);
  bench.write(1);
  bench.wait(300us);
  bench.write(1);
  const Time expiry = bench.now + 350us;
  CHECK(bench.connection.deadline() == expiry);
  bench.wait(300us);
  bench.ack({.cumulative = 1, .rtt = 600us});
  CHECK(bench.connection.deadline() == expiry);
}

TEST_CASE("a timeout resends as many packets as configured, whatever the window") {
  const auto resent = [](uint32_t burst, RtoResend from) {
    Setup setup = one_flow(3);
    setup.profile.rto_burst = burst;
    setup.profile.rto_resend = from;
    Bench bench(setup);
    bench.write(3);
    const Packets packets = bench.wait(30ms);
    CHECK(bench.counters.resent_by_timeout == packets.size());
    return fsns(packets);
  };
  CHECK(resent(1, RtoResend::first) == "0:0RT");
  CHECK(resent(1, RtoResend::last) == "0:2RT");
  CHECK(resent(2, RtoResend::first) == "0:0RT 0:1RT");
  CHECK(resent(0, RtoResend::first) == "0:0RT 0:1RT 0:2RT");
}

TEST_CASE("acks carry on from where a partial timeout stopped") {
  Setup setup = one_flow();
  setup.profile.rto_burst = 2;
  setup.profile.lambda = 0.125;
  Bench bench(setup);
  bench.write(5);
  bench.wait(30ms);
  bench.now += 10us;
  CHECK(fsns(bench.ack({.cumulative = 0})) == "0:2RT 0:3RT 0:4RT");
}

TEST_CASE("a timeout moves the flow to the next source port, after the configured retries") {
  Setup setup = one_flow();
  setup.profile.entropy_retries = 1;
  Bench bench(setup);
  const uint16_t port = bench.write(1).at(0).route.entropy;
  CHECK(bench.wait(30ms).at(0).route.entropy == port);
  const Packets moved = bench.wait(30ms);
  CHECK(fsns(moved) == "0:0RT");
  CHECK(moved.at(0).route.entropy == port + 1);
  CHECK(bench.counters.entropy_changes == 1);
  bench.ack({.cumulative = 0});
  CHECK(bench.completed() == "0");
}

TEST_CASE("a flow that leaves a slow path counts what it overtakes as late, not as lost or reordered") {
  Setup setup = one_flow();
  setup.profile.lambda = 0;
  Bench bench(setup);
  const core::Traffic& traffic = bench.connection.sender().flows()[0].traffic;
  const Time start = bench.now;
  bench.write(4);
  bench.wait(30ms);
  REQUIRE(bench.counters.entropy_changes == 1);
  bench.ack({.cumulative = 0});
  bench.ack({.cumulative = 3, .rtt = bench.now - start});
  CHECK(traffic.timed_out == 4);
  CHECK(traffic.lost == 0);
  CHECK(traffic.reordered == 0);

  // On the new path both count.
  bench.write(1);
  bench.wait(10us);
  bench.write(1);
  bench.ack({.cumulative = 3, .received = {5}, .rtt = 0us});
  bench.ack({.cumulative = 4, .rtt = 10us});
  CHECK(traffic.lost == 1);
  CHECK(traffic.reordered == 1);
}

TEST_CASE("timeouts back off after the linear retries") {
  Setup setup = quick();
  setup.profile.rto_linear_retries = 1;
  Bench bench(setup);
  prime(bench);
  bench.write(1);
  for (const Duration interval : {350us, 350us, 700us, 1400us}) {
    CHECK(bench.connection.deadline() - bench.now == interval);
    bench.wait(interval);
  }
}

TEST_CASE("a lost tail is probed once before its timeout") {
  Bench bench({.profile = {.rto_min = 5ms}});
  prime(bench);
  bench.write(2);
  CHECK(fsns(bench.wait(4ms)) == "0:2R");
  CHECK(bench.counters.tail_probes == 1);
}

TEST_CASE("a QP gives up after its timeout, times its retries") {
  const auto gives_up_at = [](Duration expected, Duration attribute, Duration setting) {
    Bench bench({.profile = {.qp_timeout = setting}, .tags = 2});
    bench.connection.attributes().timeout = attribute;
    bench.connection.attributes().retry_count = 2;
    bench.write(1);
    bench.write(1);
    bench.wait(expected - 1us);
    CHECK(bench.completed().empty());
    bench.wait(1us);
    CHECK(bench.completed() == "0! 1!");
    CHECK(bench.programs[0].completions.at(0).status == Status::retry_exceeded);
    CHECK(bench.has_failed(1));
  };
  gives_up_at(3 * (4096ns * (1 << 20)), 4096ns * (1 << 20), {});
  gives_up_at(300ms, 1s, 100ms);
}

TEST_CASE("a read whose peer falls silent after the ack ends in an error") {
  Bench bench;
  bench.post({.operation = Operation::read}, 4);
  bench.ack({.cumulative = 0});
  const Seen echo = bench.wait(9s).at(0);
  CHECK(echo.base == wire::Base{Opcode::control, 0, peer_qp, own_qp});
  CHECK(bench.last().status == Status::retry_exceeded);
}

TEST_CASE("a work request can be given a time limit") {
  Bench bench({.profile = {.wqe_timeout = 50ms}});
  bench.write(1);
  bench.wait(50ms);
  CHECK(bench.last().status == Status::work_timeout);
}

}  // namespace metaroce::protocol::test
