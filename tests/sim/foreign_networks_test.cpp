// Networks that we do not own: links shared with TCP, paths of unequal length, routes that change.
#include "tests/sim/lab.hpp"
#include "tests/support/catch.hpp"
#include "tools/sim/tcp.hpp"

namespace metaroce::sim::test {
namespace {

// Hosts 0 and 1 are on one side of the link, and 2 and 3 on the other.
Topology dumbbell(const Link& link) {
  Topology topology = ecmp(1, {.mbps = 20'000, .delay = 5us});
  topology.hosts = 4;
  topology.hosts_per_leaf = 2;
  topology.trunk = link;
  return topology;
}

double mbps(uint64_t bytes, Duration time) {
  return static_cast<double>(bytes) * 8000 / static_cast<double>(time.count());
}

}  // namespace

TEST_CASE("a QP and a TCP flow each get a quarter of a link, and the queue is short again when TCP leaves") {
  const auto algorithm = GENERATE(Tcp::Algorithm::cubic, Tcp::Algorithm::bbr);
  const Duration queue = GENERATE(1ms, 20ms, 100ms);
  const bool is_tcp_first = GENERATE(true, false);
  CAPTURE(algorithm, queue.count(), is_tcp_first);
  Lab lab(dumbbell(shaped(200, queue)));
  std::optional<Tcp> tcp;
  for (const bool starts_tcp : {is_tcp_first, !is_tcp_first}) {
    starts_tcp ? void(tcp.emplace(lab.fabric, 3, 1, algorithm)) : void(lab.flood(2, 0));
    lab.run(700ms);
  }
  lab.run(2s);
  const uint64_t before = tcp->bytes();
  const double ours = lab.measure(5s).sum(), theirs = mbps(tcp->bytes() - before, 5s);
  CAPTURE(ours, theirs);
  CHECK(ours > 50);
  CHECK(theirs > 50);
  CHECK(lab.cluster.resent_share() < 0.05);

  tcp->stop();
  lab.run(4s);
  CHECK(lab.measure(1s).sum() > 0.9 * 200);
  CHECK(lab.fabric.trunk(2, 0).backlog(lab.fabric.clock.now()) < 3ms);
}

TEST_CASE("a QP keeps its quarter of a link beside a TCP flow that pauses now and then") {
  const Duration joins_at = GENERATE(500ms, 800ms, 1000ms, 1400ms);
  const Duration interval = GENERATE(900ms, 1300ms);
  CAPTURE(joins_at.count(), interval.count());
  Lab lab(dumbbell(shaped(200, 100ms)));
  Tcp tcp(lab.fabric, 3, 1, Tcp::Algorithm::cubic);
  lab.run(joins_at);
  lab.flood(2, 0, 64 << 10);
  double ours = 0;
  for (int pauses = 0; pauses < 8; ++pauses) {
    const double rate = lab.measure(interval).sum();
    if (pauses >= 3) ours += rate / 5;
    tcp.pause(70ms);
  }
  CHECK(ours > 50);
}

TEST_CASE("two QPs on a long path do not take each other for TCP, and keep the queue short") {
  const Duration delay = GENERATE(20ms, 60ms);
  const Duration apart = GENERATE(670ms, 1040ms, 1410ms);
  CAPTURE(delay.count(), apart.count());
  Lab lab(star(3, {.mbps = 100, .delay = delay, .queue = 300ms}));
  for (const uint32_t host : {1, 2}) {
    lab.flood(host, 0, 64 << 10);
    lab.run(apart);
  }
  Duration backlogs{};
  for (int sample = 0; sample < 50; ++sample) {
    lab.run(100ms);
    backlogs += lab.fabric.down(0).backlog(lab.fabric.clock.now());
  }
  CHECK(backlogs / 50 < 6ms);
}

TEST_CASE("a queue in front of the acks is not congestion of the data") {
  const Duration queue = GENERATE(1ms, 20ms, 100ms);
  CAPTURE(queue.count());
  Lab lab(dumbbell(shaped(200, queue)));
  const Tcp tcp(lab.fabric, 1, 3, Tcp::Algorithm::cubic);
  lab.run(700ms);
  const Pair& pair = lab.flood(2, 0);
  lab.run(2500ms);
  CHECK(lab.measure(5s).sum() > 0.75 * 200);
  CHECK(pair.requester.sender().window().parameters.is_competing == 0);
}

TEST_CASE("a longer plane is used as much as a shorter one") {
  const Duration longer = GENERATE(1ms, 3ms, 10ms);
  const uint64_t seed = GENERATE(1, 2);
  CAPTURE(longer.count(), seed);
  Lab lab(star(2, shaped(200), 2), software, seed);
  lab.cluster.has_relaxed_memory = seed == 1;
  lab.fabric.down(0, 1).delay = lab.fabric.down(1, 1).delay = longer;
  lab.flood(1, 0, 64 << 10);
  lab.run(1500ms);
  CHECK(lab.measure(1s).sum() > 0.9 * 400);
}

TEST_CASE("four slow ECMP paths are all found, equal or with one longer") {
  const Duration longer = GENERATE(5us, 2000us);
  const uint64_t seed = GENERATE(range(1, 9));
  CAPTURE(longer.count(), seed);
  Lab lab(ecmp(4, shaped(100)), software, seed);
  lab.cluster.has_relaxed_memory = seed % 2 == 0;
  for (const uint32_t host : {0, 1}) lab.fabric.trunk(host, 1).delay = longer;
  lab.flood(1, 0, 64 << 10);
  lab.run(2s);
  CHECK(lab.measure(2s).sum() > 0.85 * 400);
}

TEST_CASE("a window of a few packets keeps all four ECMP paths") {
  const uint32_t depth = GENERATE(2, 128);
  constexpr uint64_t seeds = 8;
  double total = 0;
  for (uint64_t seed = 1; seed <= seeds; seed++) {
    CAPTURE(depth, seed);
    Lab lab(ecmp(4, {.mbps = 20, .delay = 100us, .queue = 400ms, .burst = 4ms}), software, seed);
    lab.flood(1, 0, 64 << 10, depth);
    lab.run(1s);
    const double goodput = lab.measure(10s).sum();
    CHECK(goodput > 0.85 * 80);
    total += goodput;
  }
  CHECK(total / seeds > 0.9 * 80);
}

TEST_CASE("drains leave a slow link idle for less than 5% of the time") {
  const uint64_t mbps = GENERATE(20, 50, 100);
  const uint32_t depth = GENERATE(2, 128);
  CAPTURE(mbps, depth);
  // It has no burst, with which it could make up for a pause.
  Lab lab(star(2, {.mbps = mbps, .delay = 200us, .queue = 400ms}));
  lab.flood(1, 0, 64 << 10, depth);
  lab.run(1s);
  CHECK(lab.measure(10s).sum() > 0.95 * static_cast<double>(mbps));
}

TEST_CASE("a newcomer to a slow link gets its share, and the queue stays short") {
  const uint64_t mbps = GENERATE(20, 100);
  const Duration joins_at = GENERATE(2000ms, 2300ms, 2700ms);
  CAPTURE(mbps, joins_at.count());
  Lab lab(star(3, {.mbps = mbps, .delay = 200us, .queue = 400ms}));
  lab.flood(1, 0, 64 << 10);
  lab.run(joins_at);
  lab.flood(2, 0, 64 << 10);
  lab.run(1500ms);
  CHECK(lab.measure(2s).fairness() > 0.95);
  CHECK(lab.fabric.down(0).backlog(lab.fabric.clock.now()) < 2ms + time_to_send(10 * 4096, mbps));
}

TEST_CASE("a QP regains its rate within 30 round trips of a jump to 120 ms") {
  const Duration before = GENERATE(500ms, 570ms, 1040ms);
  Lab lab(star(2, shaped(200)));
  lab.cluster.attributes.timeout = 67ms;
  const Pair& pair = lab.flood(1, 0, 64 << 10);
  lab.run(before);
  lab.fabric.down(0).delay = lab.fabric.down(1).delay = 60ms;
  lab.run(27 * 120ms);
  CHECK(lab.measure(3 * 120ms).sum() > 0.8 * 200);
  CHECK(lab.measure(5s).sum() > 0.9 * 200);
  CHECK(pair.requester.sender().window().parameters.is_competing == 0);
}

TEST_CASE("a QP fills a link whose round trip is longer than rto_max") {
  const Duration rtt = GENERATE(420ms, 600ms);
  Link link = shaped(50);
  link.delay = rtt / 2;
  Lab lab(star(2, link));
  lab.flood(1, 0, 64 << 10);
  lab.run(20 * rtt);
  CHECK(lab.measure(20 * rtt).sum() > 0.9 * 50);
  CHECK(lab.cluster.resent_share() < 0.1);
}

TEST_CASE("when a plane dies under a thousand QPs, one finding serves them all") {
  Lab lab(star(2, shaped(2000), 4));
  std::vector<const Pair*> pairs(1000);
  for (const Pair*& pair : pairs) pair = &lab.flood(1, 0, 256, 1);
  lab.run(50ms);
  lab.fabric.set_dead(1, true);
  for (int span = 0; span < 4; ++span) CHECK(std::ranges::min(lab.measure(20ms).each) > 0);
  CHECK(lab.cluster.hosts[1].counters().plane_failures == 1);
  CHECK(std::ranges::none_of(pairs, [](const Pair* pair) { return pair->requester.planes().is_working(1); }));
}

TEST_CASE("a QP does not stall for long when one of four ECMP paths dies") {
  const uint64_t seed = GENERATE(range(1, 17));
  CAPTURE(seed);
  Lab lab(ecmp(4, shaped(400)), software, seed);
  lab.flood(1, 0, 64 << 10);
  lab.run(300ms);
  for (const uint32_t host : {0, 1}) lab.fabric.trunk(host, 1).is_dead = true;
  CHECK(lab.measure(1s).sum() > 0.85 * 1200);
  CHECK(lab.gap(1) < 30ms);
}

TEST_CASE("1,024 senders share one link, fairly and with few resends") {
  const bool marks = GENERATE(false, true);
  CAPTURE(marks);
  const Link link{.mbps = 25'000, .delay = 1250ns, .queue = 400us};
  Lab lab({.hosts = 1025, .up = link, .down = link}, {});
  if (marks) lab.fabric.down(0).mark_after = 40us;
  for (uint32_t host = 1; host <= 1024; ++host) lab.flood(host, 0, 1 << 20, 2);
  lab.run(700ms);
  const core::Counters before = lab.cluster.counters();
  const Rates rates = lab.measure(500ms);
  const core::Counters after = lab.cluster.counters();
  CHECK(rates.sum() > 0.9 * 25'000);
  CHECK(rates.fairness() > 0.95);
  CHECK(20 * (after.resent - before.resent) < after.data_sent - before.data_sent);
}

}  // namespace metaroce::sim::test
