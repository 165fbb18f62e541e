// A peer that is gone or never ready. Run with a short `hrnr_limit`.
#include "tests/verbs/test_case.hpp"

namespace metaroce::test {
namespace {

TEST_CASE("A silent peer ends in RETRY_EXC_ERR", "[give_up]") {
  const Rig rig;
  const Endpoint lonely(rig, {.peer_address = "10.0.0.2", .timeout = 12, .retry_cnt = 2});
  lonely.connect(5);

  lonely.post(Request(GENERATE(IBV_WR_SEND, IBV_WR_RDMA_READ), {rig.local.sge(5000)}).at(rig.remote));
  lonely.post(send(rig.local.sge(8)));
  CHECK(lonely.next().status == IBV_WC_RETRY_EXC_ERR);
  CHECK(lonely.next().status == IBV_WC_WR_FLUSH_ERR);
  CHECK(lonely.state() == IBV_QPS_ERR);
}

TEST_CASE("A profile is chosen by its prefix or by its name", "[give_up]") {
  // settings.toml has the profile, without which these QPs would wait for hours.
  const Device device;
  const Endpoint by_prefix(device, {.peer_address = "10.0.1.200", .timeout = 31});
  const Endpoint by_name(device, {.peer_address = "10.0.0.2", .timeout = 31});
  REQUIRE(metarocedv_set_qp_option(by_name.qp, "profile", "impatient", nullptr, 0) == 0);
  for (const Endpoint* endpoint : {&by_prefix, &by_name}) {
    endpoint->connect(5);
    CHECK(endpoint->run(Request(IBV_WR_SEND)) == IBV_WC_RETRY_EXC_ERR);
  }
}

TEST_CASE("A peer whose host still answers for it ends in RETRY_EXC_ERR", "[give_up]") {
  // The QP's own limit is hours, so only that on HRNR can end the wait.
  Rig rig({.timeout = 31, .rnr_retry = static_cast<uint8_t>(GENERATE(0, 7))});
  REQUIRE(rig.requester.run(write(rig.local.sge(8)).at(rig.remote)) == IBV_WC_SUCCESS);
  REQUIRE(rig.responder.qp.reset() == 0);
  CHECK(rig.requester.run(write(rig.local.sge(8)).at(rig.remote)) == IBV_WC_RETRY_EXC_ERR);
}

TEST_CASE("Closing a device ends what was left in it", "[give_up]") {
  const Device device;
  const Endpoint requester(device);
  const Buffer local(device.pd, 8);
  local.fill();
  // Like any provider's, the verbs structures of such objects are never freed.
  static Device* const closed = new Device;
  static const Endpoint* const responder = new Endpoint(*closed);
  static const Buffer* const remote = new Buffer(closed->pd, 8);
  connect(requester, *responder);
  const Request request = write(local.sge(8)).at(*remote);
  REQUIRE(closed->context.reset() == 0);
  CHECK(requester.run(request) == IBV_WC_RETRY_EXC_ERR);
  CHECK(remote->blank());
}

TEST_CASE("A peer that comes up late is waited for, whatever rnr_retry says", "[give_up]") {
  const Rig rig;
  const Endpoint early(rig, {.rnr_retry = 0}), late(rig);
  REQUIRE(metarocedv_set_qp_option(early.qp, "hrnr_limit", "60s", nullptr, 0) == 0);
  early.connect(late.qp->qp_num);
  late.move_to(IBV_QPS_INIT);
  early.post(write(rig.local.sge(5000)).at(rig.remote));
  CHECK(early.quiet());
  late.connect(early.qp->qp_num);
  early.done();
  CHECK(rig.remote.matches(rig.local, 5000));
}

TEST_CASE("rnr_retry below 7 bounds the wait for a receive", "[give_up]") {
  const Rig rig({.rnr_retry = static_cast<uint8_t>(GENERATE(0, 1, 6))});
  CHECK(rig.requester.run(send(rig.local.sge(5000))) == IBV_WC_RNR_RETRY_EXC_ERR);
  CHECK(rig.requester.state() == IBV_QPS_ERR);
  CHECK(rig.responder.state() == IBV_QPS_RTS);
}

TEST_CASE("A peer in the error state fails the request", "[give_up]") {
  const Rig rig;
  rig.responder.move_to(IBV_QPS_ERR);
  CHECK(rig.requester.run(write(rig.local.sge(8)).at(rig.remote)) == IBV_WC_REM_OP_ERR);
  CHECK(rig.remote.blank());
}

}  // namespace
}  // namespace metaroce::test
