// The engine's budgets and timers, while QPs are created, reset and destroyed under load.
#include <list>

#include "tests/sim/seeds.hpp"
#include "tests/sim/world.hpp"
#include "tools/sim/cluster.hpp"

namespace metaroce::sim::test {
namespace churn {

using namespace std::chrono_literals;

constexpr protocol::Attributes attributes{.timeout = 67ms, .retry_count = 7, .max_reads = 16};

// A QP from host 0 to host 1, whose requests are watched.
struct Watched {
  explicit Watched(Cluster& cluster)
      : clock(cluster.fabric.clock), here(cluster.hosts[0]), there(cluster.hosts[1]) {
    program.on_completion = [this](const core::Completion& completion) {
      expect(completion.status == core::Status::success || is_doomed,
             "a request failed, though its peer was there");
      --open;
      progress_at = clock.now();
    };
    requester.add_tag(0, program);
    responder->add_tag(0, program);
    connect();
  }
  ~Watched() {
    here.destroy(requester);
    if (responder != nullptr) there.destroy(*responder);
  }

  void connect() {
    for (protocol::Connection* end : {&requester, responder}) {
      end->attributes() = attributes;
      end->profile().hrnr_limit = 1s;
      end->tags().find(0)->requester.start_at({}, {});
      end->tags().find(0)->responder.start_at({}, {});
    }
    here.connect(requester, there, responder->context().number, 4096);
    there.connect(*responder, here, requester.context().number, 4096);
  }

  void post(core::Operation operation, uint32_t bytes) {
    if (open++ == 0) progress_at = clock.now();
    core::SendWork work{{.operation = operation}};
    work.list.add({.length = bytes});
    here.post_send(requester, *requester.tags().find(0), work);
  }

  void reset() {
    if (responder == nullptr) return;
    here.reset(requester);
    there.reset(*responder);
    open = 0;
    connect();
  }

  void lose_responder() {
    if (responder != nullptr) there.destroy(*std::exchange(responder, nullptr));
    is_doomed = true;
  }

  Scheduler& clock;
  Host& here;
  Host& there;
  BlankProgram program;
  protocol::Connection& requester = here.create(true, {});
  protocol::Connection* responder = &there.create(true, {});
  uint32_t open = 0;
  Time progress_at;
  bool is_doomed = false;
};

void run(uint64_t seed) {
  Random random(seed);
  const Link link{.mbps = 10'000,
                  .delay = random.pick<Duration>({5us, 1ms}),
                  .queue = 10ms,
                  .loss = random.pick({0.0, 0.0, 0.02})};
  Fabric fabric({.up = {.mbps = 20'000}, .down = link}, seed);
  if (is_replay()) trace(fabric);
  Cluster cluster(fabric, {.turn = 128, .reaction = 10us});
  std::list<Watched> qps;
  const uint64_t most = random.pick({2, 3, 20, 300});
  const bool has_deaths = random.chance(0.5);

  for (int step = 0; step < 300; ++step) {
    if (qps.empty() || (qps.size() < most && random.chance(0.5))) qps.emplace_back(cluster);
    const auto qp = std::next(qps.begin(), random.below(qps.size()));
    if (const uint64_t choice = random.below(20); choice < 2) {
      qps.erase(qp);
    } else if (choice == 2) {
      qp->reset();
    } else if (choice == 3 && has_deaths) {
      qp->lose_responder();
    } else {
      qp->post(random.pick({core::Operation::write, core::Operation::read}),
               random.pick({8U, 8U, 50'000U, 1U << 20}));
    }
    fabric.clock.run_for(random.pick<Duration>({0us, 20us, 500us, 5ms}));
    if (std::ranges::any_of(qps, [](Watched& each) {
          return each.open != 0 || each.is_doomed || !each.requester.sender().is_idle();
        }))
      continue;
    fabric.clock.run_for(20us);
    expect(cluster.hosts[0].engine().scheduler().in_flight() == 0, "a budget keeps bytes that nobody owns");
  }

  while (fabric.clock.step()) {
    expect(fabric.clock.elapsed() < 1min, "the run does not end");
    const auto is_late = [&](Watched& qp) {
      return qp.open != 0 && fabric.clock.now() > qp.progress_at + 3s;
    };
    expect(random.below(64) != 0 || std::ranges::none_of(qps, is_late),
           "a request neither completes nor fails in time");
  }
  expect(std::ranges::none_of(qps, &Watched::open), "a request never ends");
  core::Counters sum;
  for (Host& host : cluster.hosts) {
    expect(host.engine().scheduler().in_flight() == 0, "a budget leaks");
    expect(host.nic().reorder_pool.used() == 0, "the reorder pool leaks");
    sum += host.counters();
  }
  qps.clear();
  for (Host& host : cluster.hosts)
    expect(host.engine().scheduler().destinations() == 0, "a destination leaks");

  uint64_t lost = sum.drop_unknown_qp + sum.drop_other_life + sum.drop_source_qp + sum.drop_early;
  for (const Link& each : fabric.links(0)) lost += each.losses + each.overflows;
  expect(sum.resent <= 2 * lost + sum.data_sent / 20, "resends are out of proportion to losses");
}

}  // namespace churn

TEST_CASE("QPs that come and go under load all end in time, and leave nothing on the accounts") {
  for_seeds(40, churn::run);
}

TEST_CASE("thousands of QPs that each write a few bytes do not overrun their receiver") {
  using namespace std::chrono_literals;
  // The link stands for the receiver's socket, which takes a packet every 4 us and holds 2,000.
  Fabric fabric({.down = {.mbps = 250, .queue = 8ms}});
  Cluster cluster(fabric, {});
  cluster.attributes = churn::attributes;
  const Duration stall = GENERATE(Duration{}, Duration{200ms});
  std::deque<Pair> pairs;
  size_t successes = 0;
  for (int i = 0; i < 10'000; ++i) {
    pairs.emplace_back(cluster, 0, 1).on_completion = [&](bool has_succeeded) { successes += has_succeeded; };
    pairs.back().write(8);
  }
  cluster.hosts[1].stall(stall);
  fabric.clock.run_for(2s);
  CHECK(successes == pairs.size());
  CHECK(cluster.resent_share() < (stall == Duration{} ? 0.01 : 0.25));
}

TEST_CASE("time in which a host cannot run neither fails its QPs nor counts as a queue") {
  using namespace std::chrono_literals;
  Fabric fabric({.down = {.mbps = 1000, .delay = 50us}});
  Cluster cluster(fabric, {});
  cluster.attributes = churn::attributes;
  Pair pair(cluster, 0, 1);
  size_t failures = 0;
  pair.on_completion = [&](bool has_succeeded) { has_succeeded ? pair.write(1 << 20) : void(++failures); };
  pair.write(1 << 20);
  for (const Duration stall : {20ms, 300ms, 1500ms}) {
    fabric.clock.run_for(50ms);
    const uint64_t resent = cluster.counters().resent;
    cluster.hosts[0].stall(stall);
    fabric.clock.run_for(stall + 1us);
    CHECK(pair.requester.sender().rtt().smoothed < 3ms);
    fabric.clock.run_for(100us);
    CHECK(cluster.counters().resent == resent);
  }
  CHECK(failures == 0);
}

}  // namespace metaroce::sim::test
