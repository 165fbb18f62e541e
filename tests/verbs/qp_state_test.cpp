// The QP state machine.
#include <algorithm>

#include "tests/verbs/test_case.hpp"

namespace metaroce::test {
namespace {

ibv_qp_type any_type() { return GENERATE(IBV_QPT_RC, IBV_QPT_DRIVER, IBV_QPT_UD); }

void bring_to(const Endpoint& endpoint, ibv_qp_state state) {
  for (const ibv_qp_state step : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_SQD, IBV_QPS_ERR}) {
    if (step <= state) endpoint.move_to(step, endpoint.qp->qp_num);
  }
}

TEST_CASE("Only the defined transitions happen", "[qp_state]") {
  const Device device;
  const ibv_qp_type type = any_type();
  const std::pair<ibv_qp_state, std::vector<ibv_qp_state>> allowed[] = {
      {IBV_QPS_RESET, {IBV_QPS_RESET, IBV_QPS_INIT}},
      {IBV_QPS_INIT, {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_ERR}},
      {IBV_QPS_RTR, {IBV_QPS_RESET, IBV_QPS_RTS, IBV_QPS_ERR}},
      {IBV_QPS_RTS, {IBV_QPS_RESET, IBV_QPS_RTS, IBV_QPS_SQD, IBV_QPS_ERR}},
      {IBV_QPS_SQD, {IBV_QPS_RESET, IBV_QPS_RTS, IBV_QPS_SQD, IBV_QPS_ERR}},
      {IBV_QPS_ERR, {IBV_QPS_RESET, IBV_QPS_ERR}}};
  for (const auto& [from, targets] : allowed) {
    for (int number = IBV_QPS_RESET; number <= IBV_QPS_UNKNOWN; ++number) {
      const auto to = static_cast<ibv_qp_state>(number);
      CAPTURE(type, from, to);
      const Endpoint endpoint(device, {.type = type});
      bring_to(endpoint, from);
      const int mask = to == IBV_QPS_RTS && from != IBV_QPS_RTR ? IBV_QP_STATE : endpoint.mask(to);
      const bool legal = std::ranges::count(targets, to) == 1;
      CHECK(endpoint.modify(endpoint.attr(to, 1), mask) == (legal ? 0 : EINVAL));
      CHECK(endpoint.state() == (legal ? to : from));
    }
  }
}

TEST_CASE("Each step needs its attributes, and takes no stray one", "[qp_state]") {
  const Device device;
  const Endpoint endpoint(device, {.type = any_type()});
  const int stray = endpoint.shape.type == IBV_QPT_UD ? IBV_QP_DEST_QPN : IBV_QP_QKEY;
  for (const ibv_qp_state step : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    ibv_qp_attr attr = endpoint.attr(step, 1);
    const int mask = endpoint.mask(step);
    for (int bit = IBV_QP_STATE << 1; bit <= mask; bit <<= 1) {
      CAPTURE(step, bit);
      if (mask & bit) CHECK(endpoint.modify(attr, mask & ~bit) == EINVAL);
    }
    CHECK(endpoint.modify(attr, mask | stray) == EINVAL);
    attr.cur_qp_state = IBV_QPS_ERR;
    CHECK(endpoint.modify(attr, mask | IBV_QP_CUR_STATE) == EINVAL);
    attr.cur_qp_state = endpoint.state();
    REQUIRE(endpoint.modify(attr, mask | IBV_QP_CUR_STATE) == 0);
  }
}

TEST_CASE("Attributes hold at their limits, and are refused beyond them", "[qp_state]") {
  const Device device;
  const Endpoint endpoint(device);
  ibv_qp_attr attr{};
  const auto refused_with = [&](auto& field, auto value) {
    const auto kept = std::exchange(field, value);
    const int error = endpoint.modify(attr, endpoint.mask(attr.qp_state));
    field = kept;
    return error == EINVAL;
  };

  attr = endpoint.attr(IBV_QPS_INIT);
  CHECK(refused_with(attr.port_num, 0));
  CHECK(refused_with(attr.port_num, 2));
  CHECK(refused_with(attr.pkey_index, 1));
  endpoint.move_to(IBV_QPS_INIT);

  attr = endpoint.attr(IBV_QPS_RTR, 77);
  attr.min_rnr_timer = 31;
  attr.max_dest_rd_atomic = device.limits.max_qp_rd_atom;
  CHECK(refused_with(attr.path_mtu, static_cast<ibv_mtu>(0)));
  CHECK(refused_with(attr.path_mtu, static_cast<ibv_mtu>(7)));
  CHECK(refused_with(attr.min_rnr_timer, 32));
  if (attr.max_dest_rd_atomic < 255)
    CHECK(refused_with(attr.max_dest_rd_atomic, attr.max_dest_rd_atomic + 1));
  CHECK(refused_with(attr.ah_attr.is_global, 0));
  CHECK(refused_with(attr.ah_attr.port_num, 2));
  CHECK(refused_with(attr.ah_attr.grh.sgid_index, 31));
  CHECK(refused_with(attr.ah_attr.grh.sgid_index, 32));
  CHECK(refused_with(attr.ah_attr.grh.dgid, ibv_gid{}));
  CHECK(refused_with(attr.ah_attr.grh.dgid, gid_of("fd00::1")));
  REQUIRE(endpoint.modify(attr, endpoint.mask(IBV_QPS_RTR)) == 0);

  attr.qp_state = IBV_QPS_RTS;
  attr.timeout = 31;
  attr.max_rd_atomic = device.limits.max_qp_init_rd_atom;
  CHECK(refused_with(attr.timeout, 32));
  CHECK(refused_with(attr.retry_cnt, 8));
  CHECK(refused_with(attr.rnr_retry, 8));
  if (attr.max_rd_atomic < 255) CHECK(refused_with(attr.max_rd_atomic, attr.max_rd_atomic + 1));
  REQUIRE(endpoint.modify(attr, endpoint.mask(IBV_QPS_RTS)) == 0);

  const auto summary = [](const ibv_qp_attr& a) {
    return std::vector<uint32_t>{a.qp_state,
                                 a.path_mtu,
                                 a.rq_psn,
                                 a.sq_psn,
                                 a.dest_qp_num,
                                 a.qp_access_flags,
                                 a.max_rd_atomic,
                                 a.max_dest_rd_atomic,
                                 a.min_rnr_timer,
                                 a.port_num,
                                 a.timeout,
                                 a.retry_cnt,
                                 a.rnr_retry,
                                 a.ah_attr.grh.sgid_index,
                                 a.ah_attr.grh.dgid.raw[15]};
  };
  CHECK(summary(endpoint.query()) == summary(attr));
  CHECK(endpoint.query().cap.max_inline_data == endpoint.shape.cap.max_inline_data);
}

TEST_CASE("An MTU that the link cannot carry is refused", "[qp_state]") {
  const Device device("eth1");
  const Endpoint endpoint(device,
                          {.address = "10.1.0.1", .peer_address = "10.1.0.2", .mtu = METAROCEDV_MTU_8192});
  endpoint.move_to(IBV_QPS_INIT);
  CHECK(endpoint.modify(endpoint.attr(IBV_QPS_RTR, 1), endpoint.mask(IBV_QPS_RTR)) == EINVAL);
  CHECK(endpoint.state() == IBV_QPS_INIT);
}

TEST_CASE("A QP is made of objects of its own context", "[qp_state]") {
  const Device device, other;
  const Endpoint ours(device), theirs(other);
  for (ibv_cq* cq : {theirs.cq, static_cast<ibv_cq*>(nullptr)}) {
    ibv_qp_init_attr_ex attr = ours.init_attr();
    attr.recv_cq = cq;
    CHECK(refusal(ibv_create_qp_ex(device.context, &attr)) == EINVAL);
  }
}

TEST_CASE("Receives are posted from INIT on, and sends from RTS", "[qp_state]") {
  const Device device;
  const Endpoint endpoint(device);
  CHECK(endpoint.try_receive() == EINVAL);
  for (const ibv_qp_state step : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    CHECK(endpoint.try_post(Request(IBV_WR_SEND)) == EINVAL);
    endpoint.move_to(step, endpoint.qp->qp_num);
    CHECK(endpoint.try_receive({}, step) == 0);
  }
  endpoint.post(Request(IBV_WR_SEND).flags(0));
  CHECK(endpoint.done().wr_id == IBV_QPS_INIT);
}

TEST_CASE("A QP in RTR answers, and reports its first packet", "[qp_state]") {
  const Rig rig;
  const Endpoint active(rig), passive(rig);
  active.connect(passive.qp->qp_num);
  passive.move_to(IBV_QPS_INIT);
  passive.move_to(IBV_QPS_RTR, active.qp->qp_num);
  REQUIRE(active.run(read(rig.remote.sge(5000)).at(rig.local)) == IBV_WC_SUCCESS);
  CHECK(rig.remote.matches(rig.local, 5000));
  CHECK(rig.await_event(IBV_EVENT_COMM_EST).element.qp == passive.qp);
}

TEST_CASE("The error state flushes every request in order", "[qp_state]") {
  const Rig rig;
  for (uint64_t id = 0; id < 3; ++id) {
    rig.requester.post(send(rig.local.sge(8)).id(id).flags(0));
    rig.requester.receive({}, 10 + id);
  }
  rig.requester.move_to(IBV_QPS_ERR);
  rig.requester.post(send(rig.local.sge(8)).id(3).flags(0));
  rig.requester.receive({}, 13);

  std::vector<uint64_t> sends, receives;
  for (int count = 0; count < 8; ++count) {
    const ibv_wc flushed = rig.requester.next();
    CHECK(flushed.status == IBV_WC_WR_FLUSH_ERR);
    CHECK(flushed.qp_num == rig.requester.qp->qp_num);
    (flushed.wr_id < 10 ? sends : receives).push_back(flushed.wr_id);
  }
  CHECK(sends == std::vector<uint64_t>{0, 1, 2, 3});
  CHECK(receives == std::vector<uint64_t>{10, 11, 12, 13});
}

TEST_CASE("Requests before a failed one succeed, and those after it are flushed", "[qp_state]") {
  const Rig rig;
  const bool locally = GENERATE(true, false);
  rig.requester.post(write(rig.local.sge(100'000)).at(rig.remote));
  rig.requester.post(write(rig.local.sge(8, locally ? rig.local.size() : 0)).at(0, 1).flags(0));
  rig.requester.post(write(rig.local.sge(8)).at(rig.remote));
  CHECK(rig.requester.next().status == IBV_WC_SUCCESS);
  CHECK(rig.requester.next().status == (locally ? IBV_WC_LOC_PROT_ERR : IBV_WC_REM_ACCESS_ERR));
  CHECK(rig.requester.next().status == IBV_WC_WR_FLUSH_ERR);
  CHECK(rig.remote.matches(rig.local, 100'000));
}

TEST_CASE("After RESET a QP starts afresh", "[qp_state]") {
  const Rig rig({.type = either_type()});
  for (uint64_t round = 1; round <= 3; ++round) {
    rig.responder.receive({rig.remote.sge(50000)}, round);
    rig.responder.receive({}, 99);
    REQUIRE(rig.requester.run(send(rig.local.sge(50000, round))) == IBV_WC_SUCCESS);
    CHECK(rig.responder.done().wr_id == round);
    CHECK(rig.remote.matches(rig.local, 50000, 0, round));
    rig.requester.move_to(IBV_QPS_RESET);
    rig.responder.move_to(IBV_QPS_RESET);
    CHECK(rig.responder.quiet());
    connect(rig.requester, rig.responder);
  }
}

TEST_CASE("SQD finishes what has begun, and holds what has not", "[qp_state]") {
  const Rig rig;
  rig.requester.post(send(rig.local.sge(8)).id(1));
  REQUIRE(rig.requester.quiet());
  REQUIRE(rig.requester.modify({.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1},
                               IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY) == 0);
  CHECK(rig.requester.query().sq_draining);
  rig.requester.post(write(rig.local.sge(8)).at(rig.remote, 8).id(2));

  rig.responder.receive({rig.remote.sge(8)});
  CHECK(rig.requester.done().wr_id == 1);
  CHECK(rig.await_event(IBV_EVENT_SQ_DRAINED).element.qp == rig.requester.qp);
  CHECK(!rig.requester.query().sq_draining);
  CHECK(rig.requester.quiet());
  CHECK(rig.remote.blank(8));

  REQUIRE(rig.requester.modify({.qp_state = IBV_QPS_RTS}, IBV_QP_STATE) == 0);
  CHECK(rig.requester.done().wr_id == 2);
}

}  // namespace
}  // namespace metaroce::test
