#include <sys/resource.h>

#include <future>
#include <iostream>
#include <set>

#include "tests/kernel-abi/rdma_cm.hpp"

namespace {

ibv_qp_attr attributes_for(const Id& id, ibv_qp_state state) {
  ibv_qp_attr attributes{.qp_state = state};
  int mask = 0;
  REQUIRE(rdma_init_qp_attr(id.get(), &attributes, &mask) == 0);
  return attributes;
}

std::string padded(std::string text, size_t size) { return text.append(size - text.size(), '\0'); }

}  // namespace

TEST_CASE_METHOD(Pair, "each end learns the other's parameters, and how to set its QP") {
  const Id listener = server.listen({"0.0.0.0"});
  const Id connecting = client.resolve({"10.0.0.1", port_of(listener)});
  CHECK(connecting->route.path_rec->mtu == IBV_MTU_4096);
  CHECK(set_option(connecting, RDMA_OPTION_ID_TOS, uint8_t{0x60}) == 0);
  CHECK(set_option(connecting, RDMA_OPTION_ID_ACK_TIMEOUT, uint8_t{11}) == 0);
  rdma_conn_param asked{.private_data = "hello",
                        .private_data_len = 5,
                        .responder_resources = 2,
                        .initiator_depth = 3,
                        .retry_count = 4,
                        .rnr_retry_count = 5,
                        .qp_num = 0x123456};
  REQUIRE(rdma_connect(connecting.get(), &asked) == 0);

  const Event request = server.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
  const Id accepted(request.id);
  CHECK(request.listen_id == listener.get());
  CHECK(request.private_data == padded("hello", 56));
  CHECK(request.param.conn.responder_resources == 3);
  CHECK(request.param.conn.initiator_depth == 2);
  rdma_conn_param granted{.private_data = "welcome",
                          .private_data_len = 7,
                          .responder_resources = 1,
                          .initiator_depth = 2,
                          .rnr_retry_count = 6,
                          .qp_num = 0x654321};
  REQUIRE(rdma_accept(accepted.get(), &granted) == 0);
  CHECK(client.expect(RDMA_CM_EVENT_CONNECT_RESPONSE).private_data == padded("welcome", 196));
  CHECK(!server.readable());
  REQUIRE(rdma_establish(connecting.get()) == 0);
  server.expect(RDMA_CM_EVENT_ESTABLISHED);

  const auto our_rtr = attributes_for(connecting, IBV_QPS_RTR),
             our_rts = attributes_for(connecting, IBV_QPS_RTS);
  const auto their_rtr = attributes_for(accepted, IBV_QPS_RTR),
             their_rts = attributes_for(accepted, IBV_QPS_RTS);
  CHECK(our_rtr.dest_qp_num == 0x654321);
  CHECK(their_rtr.dest_qp_num == 0x123456);
  CHECK(our_rtr.rq_psn == their_rts.sq_psn);
  CHECK(their_rtr.rq_psn == our_rts.sq_psn);
  CHECK(their_rtr.ah_attr.grh.traffic_class == 0x60);
  CHECK(our_rts.timeout == 11);
  CHECK(our_rts.max_rd_atomic == 1);
  CHECK(our_rts.rnr_retry == 6);
  CHECK(their_rts.rnr_retry == 5);
  CHECK(their_rts.retry_cnt == 4);

  REQUIRE(rdma_disconnect(accepted.get()) == 0);
  for (const Channel* each : {&client, &server}) each->expect(RDMA_CM_EVENT_DISCONNECTED);
  CHECK(rdma_disconnect(connecting.get()) == 0);
  client.expect(RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

TEST_CASE_METHOD(Pair, "private data is carried up to its limit and refused past it") {
  const Id listener = server.listen({"0.0.0.0"});
  const Id connecting = client.resolve({"10.0.0.1", port_of(listener)});
  CHECK(connect(connecting, std::string(57, 'c')) == EINVAL);
  REQUIRE(connect(connecting, std::string(56, 'c')) == 0);
  const Event request = server.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
  const Id accepted(request.id);
  CHECK(request.private_data == std::string(56, 'c'));
  SECTION("in a reply") {
    CHECK(accept(accepted, std::string(197, 'a')) == EINVAL);
    REQUIRE(accept(accepted, std::string(196, 'a')) == 0);
    CHECK(client.expect(RDMA_CM_EVENT_CONNECT_RESPONSE).private_data == std::string(196, 'a'));
  }
  SECTION("in a rejection") {
    const std::string data(149, 'r');
    CHECK(error_of(rdma_reject(accepted.get(), data.data(), 149)) == EINVAL);
    REQUIRE(rdma_reject(accepted.get(), data.data(), 148) == 0);
    const Event rejection = client.expect(RDMA_CM_EVENT_REJECTED);
    CHECK(rejection.status == 28);
    CHECK(rejection.private_data == data.substr(1));
  }
}

TEST_CASE_METHOD(Pair, "destroying an id tells its peer") {
  Id listener = server.listen({"0.0.0.0"});
  Id connecting = client.resolve({"10.0.0.1", port_of(listener)});
  REQUIRE(connect(connecting) == 0);
  SECTION("a listener with a request unseen") {
    REQUIRE(server.readable(60'000));
    listener.reset();
    CHECK(!server.readable());
    client.expect(RDMA_CM_EVENT_REJECTED);
  }
  SECTION("an established one") {
    const Id accepted = establish(connecting);
    connecting.reset();
    server.expect(RDMA_CM_EVENT_DISCONNECTED);
  }
}

TEST_CASE_METHOD(Pair, "a request outlives its listener") {
  Id listener = server.listen({"0.0.0.0"});
  const Id connecting = client.resolve({"10.0.0.1", port_of(listener)});
  REQUIRE(connect(connecting) == 0);
  const Id accepted(server.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
  listener.reset();
  CHECK(!client.readable(200));  // The request is repeated meanwhile.
  REQUIRE(accept(accepted) == 0);
  client.expect(RDMA_CM_EVENT_CONNECT_RESPONSE);
}

TEST_CASE_METHOD(Pair, "the UDP port space looks up a QP") {
  const Id listener = server.listen({"0.0.0.0"}, RDMA_PS_UDP);
  const Id asking = client.resolve({"10.1.0.1", port_of(listener)}, RDMA_PS_UDP);
  REQUIRE(connect(asking, std::string(180, 'q')) == 0);
  const Event request = server.expect(RDMA_CM_EVENT_CONNECT_REQUEST);
  const Id answering(request.id);
  CHECK(request.private_data == std::string(180, 'q'));
  SECTION("accepted") {
    REQUIRE(accept(answering, "here") == 0);
    const Event answer = client.expect(RDMA_CM_EVENT_ESTABLISHED);
    CHECK(answer.private_data == padded("here", 136));
    CHECK(answer.param.ud.qp_num == 6);
    CHECK(answer.param.ud.qkey == RDMA_UDP_QKEY);
    CHECK(answer.param.ud.ah_attr.grh.dgid.raw[13] == 1);
  }
  SECTION("rejected") {
    REQUIRE(rdma_reject(answering.get(), nullptr, 0) == 0);
    CHECK(client.expect(RDMA_CM_EVENT_UNREACHABLE).status == 2);
  }
}

TEST_CASE("synchronous ids connect their own QPs") {
  const auto endpoint = [](int flags) {
    const rdma_addrinfo hints{.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
    rdma_addrinfo* found = nullptr;
    REQUIRE(rdma_getaddrinfo("10.0.0.1", "4100", &hints, &found) == 0);
    ibv_qp_init_attr qp{.cap = {1, 1, 1, 1}};
    rdma_cm_id* id = nullptr;
    REQUIRE(rdma_create_ep(&id, found, nullptr, &qp) == 0);
    rdma_freeaddrinfo(found);
    return std::unique_ptr<rdma_cm_id, void (*)(rdma_cm_id*)>(id, rdma_destroy_ep);
  };
  CHECK(error_of(rdma_connect(endpoint(0).get(), nullptr)) == ECONNREFUSED);

  const auto listener = endpoint(RAI_PASSIVE), connecting = endpoint(0);
  REQUIRE(rdma_listen(listener.get(), 0) == 0);
  auto connected = std::async(std::launch::async, [&] { return rdma_connect(connecting.get(), nullptr); });
  rdma_cm_id* request = nullptr;
  REQUIRE(rdma_get_request(listener.get(), &request) == 0);
  const Id accepted(request);
  CHECK(rdma_accept(request, nullptr) == 0);
  CHECK(connected.get() == 0);
  CHECK(connecting->qp->state == IBV_QPS_RTS);
  CHECK(rdma_disconnect(connecting.get()) == 0);
  CHECK(rdma_disconnect(request) == 0);
}

TEST_CASE_METHOD(Pair, "more ids than descriptors connect at once through a short backlog") {
  rlimit before{};
  getrlimit(RLIMIT_NOFILE, &before);
  const rlimit usual{std::min<rlim_t>(1024, before.rlim_max), before.rlim_max};
  REQUIRE(setrlimit(RLIMIT_NOFILE, &usual) == 0);

  const Id listener = server.listen({"0.0.0.0"}, RDMA_PS_TCP, 400);
  std::vector<Id> connecting(1100), accepted(connecting.size());
  for (Id& id : connecting) id = client.resolve({"10.0.0.1", port_of(listener)});
  for (const Id& id : connecting) REQUIRE(connect(id) == 0);
  std::set<uint16_t> ports;
  for (Id& id : accepted) {
    id.reset(server.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
    ports.insert(rdma_get_dst_port(id.get()));
    REQUIRE(accept(id) == 0);
  }
  CHECK(ports.size() == connecting.size());
  for (size_t i = 0; i < connecting.size(); ++i) {
    REQUIRE(rdma_establish(client.expect(RDMA_CM_EVENT_CONNECT_RESPONSE).id) == 0);
  }
  for (size_t i = 0; i < connecting.size(); ++i) server.expect(RDMA_CM_EVENT_ESTABLISHED);
  connecting.clear();
  for (size_t i = 0; i < accepted.size(); ++i) server.expect(RDMA_CM_EVENT_DISCONNECTED);
  setrlimit(RLIMIT_NOFILE, &before);
}

// Two hosts run these two, one each.
TEST_CASE_METHOD(Channel, "survive a peer", "[.]") {
  const Id listener = listen({"0.0.0.0", 4000});
  const Id accepted(expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
  REQUIRE(accept(accepted) == 0);
  expect(RDMA_CM_EVENT_ESTABLISHED);
  std::cout << "established\n" << std::flush;
  expect(RDMA_CM_EVENT_DISCONNECTED);
  std::cout << "disconnected\n";
}

TEST_CASE_METHOD(Channel, "connect until input ends", "[.]") {
  const Id connecting = resolve({"10.0.0.1", 4000});
  REQUIRE(connect(connecting) == 0);
  expect(RDMA_CM_EVENT_CONNECT_RESPONSE);
  REQUIRE(rdma_establish(connecting.get()) == 0);
  std::cin.get();
  std::exit(0);
}

TEST_CASE_METHOD(Pair, "a listener outlives datagrams of any length and content") {
  const Id listener = server.listen({"0.0.0.0"});
  const Id sender = client.resolve({"10.0.0.1", port_of(listener)}, RDMA_PS_UDP);
  ibv_qp_init_attr init{
      .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1}, .qp_type = IBV_QPT_UD, .sq_sig_all = 1};
  REQUIRE(rdma_create_qp(sender.get(), nullptr, &init) == 0);
  std::vector<uint8_t> bytes(4096);
  const std::unique_ptr<ibv_mr, int (*)(ibv_mr*)> region(
      ibv_reg_mr(sender->pd, bytes.data(), bytes.size(), 0), ibv_dereg_mr);
  ibv_ah_attr route{.grh = {.dgid = sender->route.addr.addr.ibaddr.dgid}, .is_global = 1, .port_num = 1};
  const std::unique_ptr<ibv_ah, int (*)(ibv_ah*)> address(ibv_create_ah(sender->pd, &route), ibv_destroy_ah);
  REQUIRE((region && address));

  for (uint32_t length = 0; length <= bytes.size(); length += length < 320 ? 1 : 59) {
    std::ranges::fill(bytes, length);
    ibv_sge data{reinterpret_cast<uintptr_t>(bytes.data()), length, region->lkey};
    ibv_send_wr work{.sg_list = &data, .num_sge = 1, .opcode = IBV_WR_SEND}, *bad = nullptr;
    work.wr.ud = {address.get(), 0x8000'0000 | port_of(listener), 0x004d434d};
    REQUIRE(ibv_post_send(sender->qp, &work, &bad) == 0);
    ibv_wc sent{};
    while (ibv_poll_cq(sender->send_cq, 1, &sent) == 0) {
    }
    REQUIRE(sent.status == IBV_WC_SUCCESS);
  }
  const Id connecting = client.resolve({"10.0.0.1", port_of(listener)});
  REQUIRE(connect(connecting) == 0);
  establish(connecting);
}
