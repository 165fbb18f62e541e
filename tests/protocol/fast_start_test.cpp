// The first packets, and which packets ask for an ack (§4.2.1, §6.1.3).
#include "tests/protocol/bench.hpp"
#include "tests/support/catch.hpp"

namespace metaroce::protocol::test {

TEST_CASE("fast start fills one flow after another, up to its window") {
  Bench bench({.profile = {.fast_start_burst = 3, .fast_start_window = 8, .tx_flows = 2}});
  const Packets packets = bench.write(99);
  CHECK(fsns(packets) == "0:0 0:1 0:2 1:0 1:1 1:2 0:3 1:3");
  CHECK(asks(packets) == "10110111");
  CHECK_FALSE(bench.window().is_starting());
  CHECK(fsns(bench.ack({.flow = 1, .cumulative = 0})) == "1:4");
}

TEST_CASE("a fast start burst can be 100") {
  Bench bench({.profile = {.fast_start_burst = 100, .fast_start_window = 101}});
  bench.write(999);
  CHECK(bench.windows() == "100 1");
}

TEST_CASE("a response starts fast too") {
  Bench bench;
  bench.give({.opcode = Opcode::read, .reth = whole(bench.buffer(6 * mtu))});
  CHECK(bench.windows() == "4 2");
}

TEST_CASE("fast start ends on an ack only if data is waiting or it reports a mark") {
  for (int why = 0; why < 3; ++why) {
    Bench bench;
    bench.write(2);
    if (why == 1) bench.prepare({}, 1);
    bench.ack({.cumulative = 0, .marks = why == 2});
    CHECK(bench.window().is_starting() == (why == 0));
  }
}

TEST_CASE("fast start ends after a round trip without an ack") {
  Bench bench({.profile = {.default_rtt = 1ms}});
  bench.write(1);
  bench.wait(1ms);
  CHECK(bench.write(1).size() == 1);
  bench.wait(1us);
  CHECK(bench.write(1).empty());
}

TEST_CASE("an idle QP starts fast again after the configured time, with its round trip") {
  Bench bench({.profile = {.fast_start_window = 4, .fast_start_idle = 5s}});
  bench.ack_each(bench.write(4), 100us);
  bench.wait(4s);
  const Packets early = bench.write(1);
  CHECK(bench.windows() == "4");
  bench.ack_each(early, 100us);
  bench.wait(5s);
  bench.write(1);
  CHECK(bench.windows() == "1");
  CHECK(bench.connection.sender().rtt().smoothed == 100us);
}

TEST_CASE("a packet asks for an ack at the end of the window or the data, or if it is short") {
  Bench bench(one_flow(40));
  bench.write(40);
  bench.ack({.cumulative = 39});
  bench.prepare({}, 2 * mtu + 1);
  CHECK(asks(bench.write(2)) == "00101");
  const std::string rest = asks(bench.write(99));
  CHECK(rest.front() == '0');
  CHECK(rest.back() == '1');
  // And after each batch of an eighth of the window.
  CHECK(rest.substr(0, 10) == "0000100001");
}

TEST_CASE("every packet of a small window asks for an ack") {
  Bench bench(one_flow(3));
  bench.write(3);
  bench.ack({.cumulative = 2});
  CHECK(asks(bench.write(3)) == "111");
}

}  // namespace metaroce::protocol::test
