#include "transport/engine/scheduler.hpp"

#include "tests/support/catch.hpp"

namespace metaroce::engine::test {
namespace {

// A QP that always has more to send.
struct Eager final : Endpoint {
  void receive(const wire::Packet&, const wire::Route&, Time, core::Output&) override {}
  void transmit(Time, core::Output&, uint32_t) override {}
  bool can_send() const override { return true; }
  const core::Counters& counters() const override { return counts; }
  const std::string& interface() const override { return name; }
  monitor::QpReport report() const override { return {}; }

  core::Counters counts;
  std::string name;
};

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

}  // namespace metaroce::engine::test
