// Shared receive queues. These also run under loss.
#include "tests/verbs/test_case.hpp"

namespace metaroce::test {
namespace {

Owned<ibv_srq> make_srq(const Device& device, uint32_t depth) {
  ibv_srq_init_attr attr{.attr = {depth, 2}};
  return ibv_create_srq(device.pd, &attr);
}

ibv_srq_attr query(ibv_srq* srq) {
  ibv_srq_attr attr{};
  REQUIRE(ibv_query_srq(srq, &attr) == 0);
  return attr;
}

int modify(ibv_srq* srq, ibv_srq_attr attr, int mask) { return ibv_modify_srq(srq, &attr, mask); }

TEST_CASE("A small pool of receives serves many messages from two QPs", "[srq]") {
  constexpr size_t size = 3000, count = 60;
  const Device device;
  const Owned srq = make_srq(device, 3);
  const Owned cq = device.make_cq(8);
  const Buffer pool(device.pd, 3 * size);
  const Shape sharing{.cq = cq, .srq = srq};
  const Pair pairs[] = {{device, {}, sharing}, {device, {}, sharing}};
  const Endpoint& receiver = pairs[0].responder;

  for (size_t slot = 0; slot < 3; ++slot) receiver.receive({pool.sge(size, slot * size)}, slot);
  for (size_t index = 0; index < count; ++index) {
    for (const Pair& pair : pairs) pair.requester.post(send(pair.local.sge(size, index)));
  }
  size_t received[2]{};
  while (received[0] + received[1] < 2 * count) {
    const ibv_wc completion = receiver.done();
    const size_t which = completion.qp_num == pairs[1].responder.qp->qp_num;
    REQUIRE(pool.matches(pairs[which].local, size, completion.wr_id * size, received[which]++));
    receiver.receive({pool.sge(size, completion.wr_id * size)}, completion.wr_id);
  }
  CHECK(received[0] == count);
}

TEST_CASE("An SRQ keeps its bounds, and can be resized", "[srq]") {
  const Device device;
  Owned srq = make_srq(device, 2);
  const Pair pair(device, {}, {.srq = srq});
  CHECK(pair.responder.try_receive({{}, {}, {}}) == EINVAL);
  pair.responder.receive({}, 0);
  pair.responder.receive({}, 1);
  CHECK(pair.responder.try_receive() == ENOMEM);

  ibv_recv_wr own{};
  ibv_recv_wr* bad = nullptr;
  CHECK(ibv_post_recv(pair.responder.qp, &own, &bad) == EINVAL);
  CHECK(srq.reset() == EBUSY);

  CHECK(modify(srq, {.max_wr = 1}, IBV_SRQ_MAX_WR) == EINVAL);
  CHECK(modify(srq, {.max_wr = device.limits.max_srq_wr + 1u}, IBV_SRQ_MAX_WR) == EINVAL);
  CHECK(modify(srq, {.max_wr = 4, .srq_limit = 5}, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT) == EINVAL);
  CHECK(query(srq).max_wr == 2);
  REQUIRE(modify(srq, {.max_wr = 3}, IBV_SRQ_MAX_WR) == 0);
  pair.responder.receive({}, 2);
  for (uint64_t id = 0; id < 3; ++id) {
    pair.requester.post(Request(IBV_WR_SEND));
    CHECK(pair.responder.done().wr_id == id);
  }
}

TEST_CASE("Falling below the limit raises one event", "[srq]") {
  const Device device;
  const Owned srq = make_srq(device, 4);
  const Pair pair(device, {}, {.srq = srq});
  for (int count = 0; count < 4; ++count) pair.responder.receive();
  REQUIRE(modify(srq, {.srq_limit = 3}, IBV_SRQ_LIMIT) == 0);
  const auto consume = [&] { REQUIRE(pair.requester.run(Request(IBV_WR_SEND)) == IBV_WC_SUCCESS); };

  consume();
  CHECK(!readable(device.context->async_fd, a_while));
  CHECK(query(srq).srq_limit == 3);
  consume();
  CHECK(device.await_event(IBV_EVENT_SRQ_LIMIT_REACHED).element.srq == srq);
  CHECK(query(srq).srq_limit == 0);
  consume();
  CHECK(!readable(device.context->async_fd, a_while));
}

TEST_CASE("An SRQ's receives belong to its PD, and all else to the QP's", "[srq]") {
  const Device device;
  const Owned srq_pd = ibv_alloc_pd(device.context);
  ibv_srq_init_attr attr{.attr = {1, 1}};
  const Owned srq = ibv_create_srq(srq_pd, &attr);
  const Buffer of_srq(srq_pd, 4096);
  const Pair pair(device, {}, {.srq = srq});

  SECTION("a receive in the SRQ's PD") {
    pair.responder.receive({of_srq.sge(3000)});
    CHECK(pair.requester.run(send(pair.local.sge(3000))) == IBV_WC_SUCCESS);
    CHECK(of_srq.matches(pair.local, 3000));
  }
  SECTION("a receive in the QP's PD") {
    pair.responder.receive({pair.remote.sge(3000)});
    CHECK(pair.requester.run(send(pair.local.sge(3000))) == IBV_WC_REM_OP_ERR);
    CHECK(pair.responder.next().status == IBV_WC_LOC_PROT_ERR);
  }
  SECTION("a request of the QP's own in the SRQ's PD") {
    const auto opcode = GENERATE(IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_RDMA_WRITE);
    CHECK(pair.responder.run(Request(opcode, {of_srq.sge(8)}).at(pair.local)) == IBV_WC_LOC_PROT_ERR);
    CHECK(of_srq.blank());
  }
  SECTION("the peer's Write to the SRQ's PD") {
    CHECK(pair.requester.run(write(pair.local.sge(8)).at(of_srq)) == IBV_WC_REM_ACCESS_ERR);
    CHECK(of_srq.blank());
  }
  CHECK(pair.remote.blank());
}

TEST_CASE("A QP in error leaves the SRQ to the others", "[srq]") {
  const Device device;
  const Owned srq = make_srq(device, 4);
  const Pair failed(device, {}, {.srq = srq}), working(device, {}, {.srq = srq});
  failed.responder.receive({}, 5);
  failed.responder.move_to(IBV_QPS_ERR);
  CHECK(device.await_event(IBV_EVENT_QP_LAST_WQE_REACHED).element.qp == failed.responder.qp);
  CHECK(failed.responder.quiet());
  working.requester.post(Request(IBV_WR_RDMA_WRITE_WITH_IMM));
  CHECK(working.responder.done().wr_id == 5);
}

}  // namespace
}  // namespace metaroce::test
