#include <set>

#include "tests/support/catch.hpp"
#include "tools/sim/host.hpp"
#include "tools/sim/program.hpp"

using namespace metaroce;
using namespace std::chrono_literals;

TEST_CASE("a write succeeds though its acks are lost on four paths and the responder's QP then ends") {
  sim::Fabric fabric({});
  sim::BlankProgram program;
  std::vector<core::Status> statuses;
  program.on_completion = [&](const core::Completion& completion) { statuses.push_back(completion.status); };
  sim::Host here(fabric, 0), there(fabric, 1);
  protocol::Connection& requester = here.create(true, {});
  protocol::Connection& responder = there.create(true, {});
  protocol::Tag& tag = requester.add_tag(0, program);
  responder.add_tag(0, program);
  here.connect(requester, there, responder.context().number, 1024);
  there.connect(responder, here, requester.context().number, 1024);

  // Only the first packet arrives, so no resend can earn another ack.
  int data_to_pass = 1;
  std::set<uint16_t> dead_entropies;
  fabric.tap = [&](wire::Bytes, const wire::Route& route) {
    if (sim::Fabric::host_of(route.path.local) == 0) return data_to_pass-- > 0;
    if (dead_entropies.size() < 4) dead_entropies.insert(route.entropy);
    return !dead_entropies.contains(route.entropy);
  };
  core::SendWork work{{.operation = core::Operation::write}};
  work.list.add({.length = 100});
  here.post_send(requester, tag, work);
  fabric.clock.run_for(1ms);
  REQUIRE(responder.counters().data_received == 1);
  REQUIRE(statuses.empty());

  responder.hurry();
  there.attend(responder);
  fabric.clock.run_for(1ms);
  CHECK(statuses == std::vector{core::Status::success});
}
