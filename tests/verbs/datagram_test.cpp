// UD QPs, address handles and services.
#include "tests/verbs/test_case.hpp"

namespace metaroce::test {
namespace {

struct Datagrams : Rig {
  explicit Datagrams(const char* local = "10.0.0.1", const char* remote = nullptr)
      : Rig({.type = IBV_QPT_UD}), route(vector(local, remote)) {}

  Request message(size_t length) const { return send(local.sge(length)).to(ah, responder.qp->qp_num); }

  ibv_ah_attr route;
  Owned<ibv_ah> ah = ibv_create_ah(pd, &route);
};

TEST_CASE("A datagram arrives behind a GRH that is enough to answer it", "[datagram]") {
  const auto [from, to] = GENERATE(std::make_pair("10.0.0.1", "10.0.1.1"), std::pair("fd00::1", "fd00::1"));
  const Datagrams rig(from, to);
  for (const size_t length : {0, 1, 4096}) {
    rig.responder.receive({rig.remote.sge(grh_size), rig.remote.sge(length, grh_size)});
    rig.requester.post(rig.message(length));
    CHECK(rig.requester.done().opcode == IBV_WC_SEND);
    ibv_wc received = rig.responder.done();
    CHECK(received.opcode == IBV_WC_RECV);
    CHECK(received.byte_len == grh_size + length);
    CHECK(received.wc_flags == IBV_WC_GRH);
    CHECK(received.sl == (gid_of(to).global.subnet_prefix == 0 ? 2 : 1));
    CHECK(received.src_qp == rig.requester.qp->qp_num);
    CHECK(rig.remote.matches(rig.local, length, grh_size));

    ibv_ah_attr back{};
    REQUIRE(ibv_init_ah_from_wc(rig.context, 1, &received, reinterpret_cast<ibv_grh*>(rig.remote.data()),
                                &back) == 0);
    CHECK(back.grh.sgid_index == rig.gid_index(gid_of(to)));
    CHECK(rig.gid_index(back.grh.dgid) == rig.gid_index(gid_of(from)));
    const Owned answer = ibv_create_ah(rig.pd, &back);
    rig.requester.receive({rig.remote.sge(grh_size, 8192)});
    REQUIRE(rig.responder.run(Request(IBV_WR_SEND_WITH_IMM).to(answer, received.src_qp).immediate(6)) ==
            IBV_WC_SUCCESS);
    received = rig.requester.done();
    CHECK(received.wc_flags == (IBV_WC_GRH | IBV_WC_WITH_IMM));
    CHECK(received.imm_data == 6);
  }
}

TEST_CASE("A datagram with the wrong Q_Key is dropped", "[datagram]") {
  const Datagrams rig;
  rig.responder.receive({rig.remote.sge(100)});
  rig.requester.post(rig.message(1).to(rig.ah, rig.responder.qp->qp_num, qkey + 1));
  // The top bit stands for the sender's own Q_Key.
  rig.requester.post(rig.message(2).to(rig.ah, rig.responder.qp->qp_num, 0x8000'0000));
  CHECK(rig.responder.done().byte_len == grh_size + 2);
}

TEST_CASE("A datagram that is too long for the next receive is dropped, and leaves it", "[datagram]") {
  const Datagrams rig;
  ibv_srq_init_attr attr{.attr = {1, 1}};
  const Owned srq = ibv_create_srq(rig.pd, &attr);
  const bool is_shared = GENERATE(false, true);
  const Endpoint first(rig, {.type = IBV_QPT_UD, .srq = is_shared ? static_cast<ibv_srq*>(srq) : nullptr});
  const Endpoint second(rig, {.type = IBV_QPT_UD, .srq = srq});
  first.connect();
  second.connect();
  first.receive({rig.remote.sge(grh_size + 99)}, 5);
  for (const size_t length : {100, 4096})
    CHECK(rig.requester.run(rig.message(length).to(rig.ah, first.qp->qp_num)) == IBV_WC_SUCCESS);

  const Endpoint& taker = is_shared ? second : first;
  rig.requester.post(rig.message(99).to(rig.ah, taker.qp->qp_num));
  const ibv_wc received = taker.done();
  CHECK(received.wr_id == 5);
  CHECK(received.byte_len == grh_size + 99);
  CHECK(rig.remote.blank(grh_size + 99));
  CHECK(first.state() == IBV_QPS_RTS);
}

TEST_CASE("A datagram must fit the MTU", "[datagram]") {
  const Datagrams rig;
  CHECK(rig.requester.run(rig.message(4097)) == IBV_WC_LOC_LEN_ERR);
  CHECK(rig.requester.state() == IBV_QPS_SQE);
  CHECK(rig.requester.run(rig.message(1)) == IBV_WC_WR_FLUSH_ERR);
  REQUIRE(rig.requester.modify({.qp_state = IBV_QPS_RTS}, IBV_QP_STATE) == 0);
  CHECK(rig.requester.run(rig.message(1)) == IBV_WC_SUCCESS);
}

TEST_CASE("UD only sends, and needs an address handle", "[datagram]") {
  const Datagrams rig;
  CHECK(rig.requester.try_post(write(rig.local.sge(8)).at(rig.remote)) == EINVAL);
  CHECK(rig.requester.try_post(send(rig.local.sge(8))) == EINVAL);

  ibv_ah_attr no_grh = rig.route, pool = rig.route;
  no_grh.is_global = 0;
  pool.port_num = pool.grh.sgid_index = UINT8_MAX;
  CHECK(refusal(ibv_create_ah(rig.pd, &no_grh)) == EINVAL);
  CHECK(refusal(ibv_create_ah(rig.pd, &pool)) == EINVAL);
}

TEST_CASE("UD draws from an SRQ, and takes inline data", "[datagram]") {
  const Datagrams rig;
  ibv_srq_init_attr attr{.attr = {1, 1}};
  const Owned srq = ibv_create_srq(rig.pd, &attr);
  const Endpoint sharing(rig, {.type = IBV_QPT_UD, .srq = srq});
  sharing.connect();
  sharing.receive({rig.remote.sge(200)}, 3);
  rig.requester.post(
      send({rig.local.address(), 64, 0}).to(rig.ah, sharing.qp->qp_num).flags(IBV_SEND_INLINE));
  CHECK(sharing.done().wr_id == 3);
  CHECK(rig.remote.matches(rig.local, 64, grh_size));
}

TEST_CASE("A service names one UD QP of the host", "[datagram]") {
  constexpr uint32_t service = 0x8000'1234;
  const Datagrams rig;
  CHECK(metarocedv_bind_service(rig.responder.qp, 0x1234) == EINVAL);
  CHECK(metarocedv_bind_service(Endpoint(rig).qp, service) == EINVAL);
  REQUIRE(metarocedv_bind_service(rig.responder.qp, service) == 0);
  CHECK(metarocedv_bind_service(rig.requester.qp, service) == EADDRINUSE);

  const Request request = rig.message(8).to(rig.ah, service).flags(0);
  rig.responder.receive({rig.remote.sge(100)});
  rig.requester.post(request);
  CHECK(rig.responder.done().src_qp == rig.requester.qp->qp_num);

  REQUIRE(metarocedv_unbind_service(rig.responder.qp, service) == 0);
  rig.requester.receive({rig.remote.sge(100)});
  rig.requester.post(request);
  CHECK(rig.requester.done().src_qp == service);
  CHECK(metarocedv_bind_service(rig.requester.qp, service) == 0);
}

}  // namespace
}  // namespace metaroce::test
