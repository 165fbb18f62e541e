// Receiver-driven rate limiting (§6.3, §8.2.1).
#include "tests/protocol/bench.hpp"
#include "tests/support/catch.hpp"
#include "transport/core/rate_share.hpp"

namespace metaroce::protocol::test {

namespace {

// 1 Gbit/s carries one packet in this time.
constexpr Duration packet_time{8 * mtu};

Setup hinted(uint32_t packets) {
  Setup setup = one_flow(packets);
  setup.profile.omega = {};
  return setup;
}

}  // namespace

TEST_CASE("a hint shares out the tightest bottleneck, rounded up") {
  CHECK(Bottleneck{100'000, 3}.share() == 34);
  CHECK(Bottleneck{400, 16}.share() == 1);
  CHECK(rate_hint({100'000, 2}, {20'000, 1}) == 20);
  CHECK(rate_hint({}, {20'000, 1}) == 20);
  CHECK(rate_hint({}, {}) == 0);
}

TEST_CASE("QWND_max is gamma times the rate times the round trip and omega") {
  const auto limit = [](const Profile& profile, uint32_t link_gbps = 0) {
    Bench bench({.profile = profile});
    bench.nic.link_gbps = link_gbps;
    bench.write(1);
    bench.ack({.cumulative = 0, .hint = 3, .rtt = 10 * packet_time});
    return bench.window().limit();
  };
  CHECK(limit({.omega{}}) == 30);
  CHECK(limit({.gamma = 2, .omega = 5 * packet_time}) == 90);
  CHECK(limit({.omega{}}, 2) == 20);
  CHECK(limit({.qwnd_min = 50, .omega{}}) == 50);
}

TEST_CASE("a window above the hint shrinks by a packet an ack, then by a half, whatever the marks") {
  Bench bench(hinted(24));
  bench.write(999);
  const auto after = [&](int cumulative, uint8_t marks) {
    bench.ack({.cumulative = cumulative, .marks = marks, .hint = 1, .rtt = 10 * packet_time});
    return bench.window().total();
  };
  // The ack that brings the hint is judged by the limit before it.
  CHECK(after(0, 0) == 24);
  CHECK(after(4, 4) == 20);
  CHECK(after(12, 8) == 16);
  CHECK(bench.counters.rate_hint_reductions == 8);
  after(23, 0);
  after(27, 0);
  CHECK(after(31, 0) == 10);
  CHECK(bench.counters.held_at_qwnd_max != 0);
}

TEST_CASE("a hint spares the low flows their floor, and retires the high ones") {
  Bench bench({.profile = {.fast_start_burst = 2, .fast_start_window = 4, .omega{}, .fwnd_floor = 4}});
  bench.write(4);
  bench.ack({.cumulative = 0, .hint = 1, .rtt = packet_time});
  bench.ack({.cumulative = 1, .hint = 1, .rtt = packet_time});
  CHECK(bench.windows() == "2 2");
  bench.ack({.flow = 1, .cumulative = 1, .hint = 1, .rtt = packet_time});
  CHECK(bench.windows() == "2");
  CHECK(bench.counters.rate_hint_retirements == 1);
}

TEST_CASE("the desired rate follows the window, within the link's, and is zero at the end") {
  const auto desired = [](Duration rtt, uint32_t packets) {
    Bench bench(hinted(8));
    bench.nic.link_gbps = 10;
    CHECK(bench.write(packets).at(0).data.meth.rate_hint == 10);
    return bench.ack({.cumulative = 3, .rtt = rtt}).at(0).data.meth.rate_hint;
  };
  CHECK(desired(2 * packet_time, 99) == 4);
  CHECK(desired(packet_time / 2, 99) == 10);
  CHECK(desired(99 * packet_time, 99) == 1);
  CHECK(desired(2 * packet_time, 15) == 0);
}

}  // namespace metaroce::protocol::test
