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

TEST_CASE("A peer whose host still answers for it ends in RETRY_EXC_ERR", "[give_up]") {
  // The QP's own limit is hours, so only that on HRNR can end the wait.
  Rig rig({.timeout = 31, .rnr_retry = static_cast<uint8_t>(GENERATE(0, 7))});
  REQUIRE(rig.requester.run(write(rig.local.sge(8)).at(rig.remote)) == IBV_WC_SUCCESS);
  REQUIRE(rig.responder.qp.reset() == 0);
  CHECK(rig.requester.run(write(rig.local.sge(8)).at(rig.remote)) == IBV_WC_RETRY_EXC_ERR);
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
