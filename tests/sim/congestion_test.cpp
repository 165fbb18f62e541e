// How QPs share a bottleneck, with default settings unless a test says otherwise.
#include <dlfcn.h>

#include "tests/sim/lab.hpp"
#include "tests/support/catch.hpp"

namespace metaroce::sim::test {

namespace {

constexpr Link hardware{.mbps = 100'000, .delay = 1250ns, .queue = 100us};

}  // namespace

TEST_CASE("sixteen senders share one link, fairly and with few resends") {
  const bool marks = GENERATE(false, true);
  const Duration stagger = GENERATE(Duration{}, Duration{50ms});
  CAPTURE(marks, stagger.count());
  Link link = shaped(400);
  if (marks) link.mark_after = 2ms;
  Lab lab(star(17, link));
  for (uint32_t host = 1; host <= 16; ++host) {
    lab.flood(host, 0);
    lab.run(stagger);
  }
  lab.run(500ms);
  const Rates rates = lab.measure(2s);
  CHECK(rates.sum() > 0.9 * 400);
  CHECK(rates.fairness() > 0.95);
  CHECK(lab.cluster.resent_share() < 0.05);
}

TEST_CASE("one host reads fairly from sixteen") {
  Lab lab(star(17, shaped(400)));
  for (uint32_t host = 1; host <= 16; ++host) lab.flood(0, host, 1 << 20, 16, core::Operation::read);
  lab.run(500ms);
  const Rates rates = lab.measure(2s);
  CHECK(rates.sum() > 0.9 * 400);
  CHECK(rates.fairness() > 0.95);
  CHECK(lab.cluster.resent_share() < 0.05);
}

TEST_CASE("a queue shorter than the delay target is not kept full") {
  Lab lab({.hosts = 9, .up = hardware, .down = hardware}, {});
  for (uint32_t host = 1; host <= 8; ++host) lab.flood(host, 0);
  lab.run(3ms);
  const uint64_t at_the_start = lab.fabric.down(0).overflows;
  CHECK(lab.measure(5ms).sum() > 0.9 * 100'000);
  CHECK(lab.fabric.down(0).overflows - at_the_start < 15'000 / 20);  // 5% of the packets.
}

TEST_CASE("random loss is not taken for congestion") {
  for (const auto& [loss, share] : {std::pair(0.01, 0.97), {0.1, 0.85}}) {
    Link link = shaped(1000);
    link.loss = loss;
    Lab lab(star(2, link));
    lab.flood(1, 0);
    lab.run(200ms);
    CHECK(lab.measure(500ms).sum() > share * 1000);
  }
}

TEST_CASE("a lost tail does not wait for a long timer") {
  Link link = shaped(1000);
  link.loss = 0.01;
  Lab lab(star(2, link));
  lab.flood(1, 0, 64 << 10, 1);
  lab.measure(500ms);
  CHECK(lab.gap(0.99) < 2ms);
}

TEST_CASE("a long round trip gets its share beside a short one") {
  Lab lab(star(3, shaped(200)));
  const bool is_long_first = GENERATE(false, true);
  lab.fabric.down(1).delay = is_long_first ? 10ms : 1ms;
  lab.fabric.down(2).delay = is_long_first ? 1ms : 10ms;
  lab.flood(1, 0);
  lab.run(300ms);
  CHECK(lab.measure(500ms).sum() > 0.9 * 200);
  lab.flood(2, 0);
  lab.run(1s);
  const Rates rates = lab.measure(2s);
  CHECK(rates.sum() > 0.9 * 200);
  CHECK(rates.fairness() > 0.9);
}

TEST_CASE("the defaults fill a link from a round trip of 5 us to one of 50 ms") {
  for (const auto& [rtt, mbps] :
       {std::pair<Duration, uint64_t>(5us, 100'000), {500us, 10'000}, {50ms, 200}}) {
    const Link link{.mbps = mbps, .delay = rtt / 4, .queue = 10ms};
    Lab lab({.up = {.mbps = 100'000, .delay = link.delay}, .down = link}, {});
    lab.flood(1, 0);
    lab.run(30 * rtt + 1ms);
    CHECK(lab.measure(30 * rtt + 1ms).sum() > 0.9 * static_cast<double>(mbps));
    CHECK(lab.cluster.resent_share() < 0.01);
  }
}

TEST_CASE("a QP survives its round trip jumping from 10 us to 20 ms") {
  const Link link{.mbps = 400, .delay = 2500ns, .queue = 10ms};
  Lab lab({.up = {.delay = link.delay}, .down = link}, {});
  lab.cluster.attributes.timeout = 67ms;
  lab.flood(1, 0, 64, 1);
  lab.flood(1, 0);
  lab.run(50ms);
  lab.fabric.down(0).delay = lab.fabric.down(1).delay = 10ms;
  lab.run(1500ms);
  const Rates rates = lab.measure(500ms);
  CHECK(rates.each[0] > 0);
  CHECK(rates.sum() > 0.9 * 400);
}

TEST_CASE("marks alone keep the baseline's queue short") {
  Link link = hardware;
  link.mark_after = 10us;
  Lab lab({.hosts = 9, .up = hardware, .down = link}, {});
  lab.cluster.profile.controller = "baseline";
  for (uint32_t host = 1; host <= 8; ++host) lab.flood(host, 0);
  lab.run(1ms);
  const Rates rates = lab.measure(5ms);
  CHECK(rates.sum() > 0.95 * 100'000);
  CHECK(rates.fairness() > 0.95);
  CHECK(lab.fabric.down(0).backlog(lab.fabric.clock.now()) < 20us);
  CHECK(lab.fabric.down(0).overflows == 0);
}

TEST_CASE("a QP settles at the rate of its hint") {
  for (const double gamma : {1.0, 2.0}) {
    const Link link{.delay = 10us};
    Lab lab({.up = link, .down = link}, {.receive_mbps = 20'000});
    lab.cluster.profile = {.controller = "baseline", .gamma = gamma, .omega{}};
    lab.flood(1, 0);
    lab.run(5ms);
    CHECK(std::abs(lab.measure(5ms).sum() / (gamma * 20'000) - 1) < 0.1);
  }
}

TEST_CASE("rate hints are fair to near and far senders") {
  Lab lab({.hosts = 5, .up = hardware, .down = hardware}, {.receive_mbps = 80'000, .census = 500us});
  // The floors of §6.3.3 would leave the nearest sender a window above its share.
  lab.cluster.profile = {.controller = "baseline", .epsilon = 4, .omega{}, .fwnd_floor = 0};
  for (uint32_t host = 1; host <= 4; ++host) {
    lab.fabric.up(host).delay = host * host * 10us;
    lab.flood(host, 0);
  }
  lab.run(10ms);
  const Rates rates = lab.measure(5ms);
  CAPTURE(rates.each);
  CHECK(lab.cluster.hosts[0].nic().rate_hint == 20);
  CHECK(std::abs(rates.sum() / 80'000 - 1) < 0.1);
  CHECK(rates.fairness() > 0.99);
  CHECK(lab.fabric.down(0).overflows == 0);
}

TEST_CASE("the example controller fills a long path sooner than the baseline") {
  void* const library = dlopen(EXAMPLE_CONTROLLER, RTLD_NOW);
  REQUIRE(library != nullptr);
  const auto rate_with = [](const void* controller) {
    Lab lab(star(2, {.mbps = 1000, .delay = 5ms, .mark_after = 2ms}));
    lab.cluster.profile.controller = "baseline";
    lab.cluster.controller = static_cast<const metaroce_cc*>(controller);
    lab.flood(1, 0);
    const double rate = lab.measure(500ms).sum();
    CHECK(lab.cluster.hosts[1].nic().controller_counters[1] == (controller != nullptr ? 20 : 0));
    return rate;
  };
  CHECK(rate_with(dlsym(library, "metaroce_cc")) > 3 * rate_with(nullptr));
}

}  // namespace metaroce::sim::test
