#include "transport/engine/scheduler.hpp"

#include <deque>
#include <vector>

#include "tests/engine/stub.hpp"
#include "tests/support/catch.hpp"

namespace metaroce::engine::test {
namespace {

using namespace std::chrono_literals;

constexpr core::Demand eager{.can_send = true};

// Gives turns while there are any, and returns how many. Each QP sends one packet.
size_t give_turns(Scheduler& scheduler, bool is_retrying = false) {
  size_t turns = 0;
  for (; Endpoint* const qp = scheduler.next(); ++turns) {
    scheduler.update(*qp, {.is_retrying = is_retrying, .packets_in_flight = 1, .bytes_in_flight = 60}, {});
  }
  return turns;
}

// The most MiB that 4,096 QPs have in flight, towards a receiver that takes 50 us for 64 KiB. The acks for
// the first 8 MiB come `late`.
size_t most_in_flight(Duration path, Duration late) {
  constexpr size_t turns_in_mib = 16;
  Scheduler scheduler;
  std::vector<Stub> qps(4096);
  for (Stub& qp : qps) {
    scheduler.join(qp, {});
    scheduler.update(qp, eager, {});
  }
  std::deque<std::pair<Stub*, Duration>> flight;
  size_t most = 0;
  for (size_t acks = 0; acks < 3 * qps.size(); ++acks) {
    while (auto* const qp = static_cast<Stub*>(scheduler.next())) {
      flight.emplace_back(qp, std::max<Duration>(path, flight.size() * 50us));
      scheduler.update(*qp, {.bytes_in_flight = 64 << 10}, {});
    }
    most = std::max(most, flight.size());
    const auto [qp, rtt] = flight.front();
    flight.pop_front();
    scheduler.update(*qp, {.can_send = true, .round_trip = acks < 8 * turns_in_mib ? rtt + late : rtt}, {});
  }
  return most / turns_in_mib;
}

}  // namespace

TEST_CASE("QPs that are ready take turns") {
  const bool share_a_destination = GENERATE(false, true);
  Scheduler scheduler;
  std::array<Stub, 3> qps;
  for (unsigned i = 0; i < qps.size(); ++i) {
    scheduler.join(qps[i], {{}, share_a_destination ? 0 : i});
    scheduler.update(qps[i], eager, {});
  }
  for (size_t turn = 0; turn < 3 * qps.size(); ++turn) {
    Endpoint* const next = scheduler.next();
    REQUIRE(next == &qps[turn % qps.size()]);
    scheduler.update(*next, eager, {});
  }
}

TEST_CASE("the budget of a crowd of QPs follows the length of the path") {
  CHECK(most_in_flight(20us, 0ms) == 1);
  CHECK(most_in_flight(10ms, 0ms) == 21);
}

TEST_CASE("slow first round trips do not open the budget wide") {
  const Duration late = GENERATE(5ms, 50ms, 400ms);
  CHECK(most_in_flight(20us, late) <= 3);
}

TEST_CASE("a budget counts small packets, and resends wait for it") {
  Scheduler scheduler;
  std::vector<Stub> qps(5000);
  for (Stub& qp : qps) {
    scheduler.join(qp, {});
    scheduler.update(qp, eager, {});
  }
  CHECK(give_turns(scheduler) == 1024);
  CHECK_FALSE(Scheduler::may_repair(qps.back()));

  for (Stub& qp : qps) scheduler.update(qp, {.can_send = true, .is_retrying = true}, {});
  CHECK_FALSE(Scheduler::may_repair(qps.front()));
  CHECK(give_turns(scheduler, true) == 128);

  // They do not hold up a QP that has had no timeout.
  scheduler.update(qps.back(), eager, {});
  CHECK(scheduler.next() == &qps.back());
}

TEST_CASE("a budget is given back whoever else comes and goes") {
  Scheduler scheduler;
  Stub stays, leaves;
  for (Stub* qp : {&stays, &leaves}) {
    scheduler.join(*qp, {});
    scheduler.update(*qp, {.bytes_in_flight = 4 << 20}, {});
  }
  scheduler.leave(leaves);
  scheduler.update(stays, {}, {});
  CHECK(scheduler.in_flight() == 0);
  scheduler.leave(stays);
  CHECK(scheduler.destinations() == 0);
}

TEST_CASE("a peer's distance can grow, but not by a queue that the budget let in") {
  const bool is_longer = GENERATE(false, true);
  Distance distance;
  Time now(1h);
  distance.sample(100us, now);
  for (; now < Time(1h + 3s); now += 1ms)
    distance.sample(is_longer || !distance.is_measuring() ? 20ms : 100us, now);
  CHECK(distance.round_trip() == (is_longer ? 20ms : 100us));
}

}  // namespace metaroce::engine::test
