// Sends and receives. These also run under loss.
#include "tests/verbs/test_case.hpp"

namespace metaroce::test {
namespace {

TEST_CASE("A send of any size fills the start of its receive", "[send]") {
  const Rig rig({.type = either_type()});
  for (const uint32_t length : {0, 1, 3, 1023, 1024, 1025, 2048, 100'001}) {
    CAPTURE(length);
    rig.responder.receive({rig.remote.sge(rig.remote.size())}, length + 1);
    rig.requester.post(send(rig.local.sge(length)).id(length + 2));
    const ibv_wc sent = rig.requester.done(), received = rig.responder.done();
    CHECK(sent.wr_id == length + 2);
    CHECK(sent.opcode == IBV_WC_SEND);
    CHECK(sent.qp_num == rig.requester.qp->qp_num);
    CHECK(received.wr_id == length + 1);
    CHECK(received.opcode == IBV_WC_RECV);
    CHECK(received.qp_num == rig.responder.qp->qp_num);
    CHECK(received.byte_len == length);
    CHECK(received.wc_flags == 0);
    CHECK(rig.remote.matches(rig.local, length));
    CHECK(rig.remote.blank(length));
  }
}

TEST_CASE("A send carries an immediate, with or without data", "[send]") {
  const Rig rig;
  for (const uint32_t length : {0, 5000}) {
    rig.responder.receive({rig.remote.sge(length)});
    rig.requester.post(Request(IBV_WR_SEND_WITH_IMM, {rig.local.sge(length)}).immediate(0x01020304));
    const ibv_wc received = rig.responder.done();
    CHECK(received.wc_flags == IBV_WC_WITH_IMM);
    CHECK(received.imm_data == 0x01020304);
    CHECK(received.byte_len == length);
  }
}

TEST_CASE("Scatter lists need not agree", "[send]") {
  const Rig rig;
  rig.responder.receive(
      {rig.remote.sge(10, 9000), {}, rig.remote.sge(4000, 100), rig.remote.sge(2000, 6000)});
  rig.requester.post(
      Request(IBV_WR_SEND, {rig.local.sge(1500), rig.local.sge(0), rig.local.sge(3500, 1500)}));
  CHECK(rig.responder.done().byte_len == 5000);
  CHECK(rig.remote.matches(rig.local, 10, 9000));
  CHECK(rig.remote.matches(rig.local, 4000, 100, 10));
  CHECK(rig.remote.matches(rig.local, 990, 6000, 4010));
  CHECK(rig.remote.blank(6990, 2010));
}

TEST_CASE("Inline data needs no key, and is copied at once", "[send]") {
  const Rig rig;
  const Pages text(64);
  text.fill();
  const std::vector<ibv_sge> halves{{text.address(), 30, 0}, {text.address(30), 34, 0}};
  rig.requester.post(Request(IBV_WR_SEND, halves).flags(IBV_SEND_INLINE));
  text.fill(2);
  rig.responder.receive({rig.remote.sge(64)});
  CHECK(rig.responder.done().byte_len == 64);
  CHECK(rig.remote.matches(rig.local, 64));
}

TEST_CASE("Sends complete in order, each in its own receive", "[send]") {
  const Rig rig({.type = either_type(), .mtu = IBV_MTU_256, .psn = 0xffc0ffe0});
  const auto length_of = [](size_t id) { return id * 37 % 1000 + 1; };
  for (size_t id = 0; id < 200; ++id) rig.responder.receive({rig.remote.sge(1000, id * 1000)}, id);
  for (size_t id = 0; id < 200; ++id) rig.requester.post(send(rig.local.sge(length_of(id), id)).id(id));
  for (size_t id = 0; id < 200; ++id) {
    const ibv_wc received = rig.responder.done();
    REQUIRE(received.wr_id == id);
    REQUIRE(received.byte_len == length_of(id));
    REQUIRE(rig.remote.matches(rig.local, length_of(id), id * 1000, id));
    REQUIRE(rig.requester.done().wr_id == id);
  }
}

TEST_CASE("Only signalled requests complete, and they free those before them", "[send]") {
  const Rig rig({.cap = {4, 4, 1, 1}});
  for (uint64_t id = 0; id < 40; ++id) {
    const bool last = id % 4 == 3;
    rig.requester.post(write(rig.local.sge(8)).at(rig.remote).id(id).flags(last ? IBV_SEND_SIGNALED : 0));
    if (last) REQUIRE(rig.requester.done().wr_id == id);
  }
  CHECK(rig.requester.quiet());

  const Pair all(rig, {.signal_all = true});
  all.requester.post(write(all.local.sge(8)).at(all.remote).id(9).flags(0));
  CHECK(all.requester.done().wr_id == 9);
}

TEST_CASE("A list is posted up to its first bad request", "[send]") {
  const Rig rig;
  ibv_sge room = rig.remote.sge(8);
  ibv_recv_wr bad_receive{2, nullptr, &room, -1}, receive{1, &bad_receive, &room, 1};
  ibv_recv_wr* refused_receive = nullptr;
  CHECK(ibv_post_recv(rig.responder.qp, &receive, &refused_receive) == EINVAL);
  CHECK(refused_receive == &bad_receive);

  Request first = send(rig.local.sge(8)), bad(IBV_WR_TSO), last = write(rig.local.sge(8)).at(rig.remote, 8);
  first.wr()->next = bad.wr();
  bad.wr()->next = last.wr();
  ibv_send_wr* refused = nullptr;
  CHECK(ibv_post_send(rig.requester.qp, first.wr(), &refused) == EINVAL);
  CHECK(refused == bad.wr());
  CHECK(rig.requester.done().opcode == IBV_WC_SEND);
  CHECK(rig.responder.done().wr_id == 1);
  CHECK(rig.requester.quiet());
  CHECK(rig.remote.blank(8));
}

TEST_CASE("A send waits for its receive", "[send]") {
  const Rig rig({.timeout = 20, .rnr_retry = 7});
  rig.requester.post(send(rig.local.sge(50000)));
  CHECK(rig.requester.quiet());
  rig.responder.receive({rig.remote.sge(50000)});
  rig.requester.done();
  rig.responder.done();
  CHECK(rig.remote.matches(rig.local, 50000));
}

TEST_CASE("A QP can be its own peer", "[send]") {
  const Rig rig;
  const Endpoint alone(rig);
  alone.connect(alone.qp->qp_num);
  REQUIRE(alone.run(read(rig.remote.sge(1)).at(rig.local)) == IBV_WC_SUCCESS);
  CHECK(rig.remote[0] == rig.local[0]);
}

}  // namespace
}  // namespace metaroce::test
