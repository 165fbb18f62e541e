#include "transport/nic/scheduler.hpp"

#include <deque>
#include <vector>

#include "tests/support/catch.hpp"

namespace metaroce::nic::test {
namespace {

using namespace std::chrono_literals;

// A QP that has more to send whenever it has nothing in flight.
struct Eager final : Endpoint {
  void receive(const wire::Packet&, const wire::Route&, Time, core::Output&) override {}
  void transmit(Time, core::Output&, uint32_t) override {}
  bool can_send() const override { return in_flight == 0; }
  uint64_t bytes_in_flight() const override { return in_flight; }
  Duration least_round_trip() const override { return rtt; }
  const core::Counters& counters() const override { return counts; }
  const std::string& interface() const override { return name; }
  monitor::QpReport report() const override { return {}; }

  core::Counters counts;
  std::string name;
  uint64_t in_flight = 0;
  Duration rtt = Duration::max();
};

// The most MiB that 4,096 QPs have in flight, towards a receiver that takes 50 us for 64 KiB. The acks for
// the first 8 MiB come `late`.
size_t most_in_flight(Duration path, Duration late) {
  constexpr size_t turns_in_mib = 16;
  Scheduler scheduler;
  std::vector<Eager> qps(4096);
  for (Eager& qp : qps) {
    scheduler.join(qp, {});
    scheduler.update(qp);
  }
  std::deque<std::pair<Eager*, Duration>> flight;
  size_t most = 0;
  for (size_t acks = 0; acks < 3 * qps.size(); ++acks) {
    while (auto* const qp = static_cast<Eager*>(scheduler.next())) {
      qp->in_flight = 64 << 10;
      flight.emplace_back(qp, std::max<Duration>(path, flight.size() * 50us));
      scheduler.update(*qp);
    }
    most = std::max(most, flight.size());
    const auto [qp, rtt] = flight.front();
    flight.pop_front();
    qp->in_flight = 0;
    qp->rtt = std::min(qp->rtt, acks < 8 * turns_in_mib ? rtt + late : rtt);
    scheduler.update(*qp);
  }
  return most / turns_in_mib;
}

}  // namespace

TEST_CASE("QPs that are ready take turns") {
  const bool share_a_destination = GENERATE(false, true);
  Scheduler scheduler;
  std::array<Eager, 3> qps;
  for (unsigned i = 0; i < qps.size(); ++i) {
    scheduler.join(qps[i], {{}, share_a_destination ? 0 : i});
    scheduler.update(qps[i]);
  }
  for (size_t turn = 0; turn < 3 * qps.size(); ++turn) {
    Endpoint* const next = scheduler.next();
    REQUIRE(next == &qps[turn % qps.size()]);
    scheduler.update(*next);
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

}  // namespace metaroce::nic::test
