// Wrong keys, bounds and rights end in the right error, and change no memory.
#include <sys/mman.h>

#include "tests/verbs/test_case.hpp"

namespace metaroce::test {
namespace {

constexpr size_t size = 8192;

TEST_CASE("The responder refuses what the key does not allow", "[protection]") {
  const auto [opcode, right] = GENERATE(std::pair(IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE),
                                        std::pair(IBV_WR_RDMA_WRITE_WITH_IMM, IBV_ACCESS_REMOTE_WRITE),
                                        std::pair(IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ),
                                        std::pair(IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_ACCESS_REMOTE_ATOMIC));
  enum Fault { key, other_pd, before, beyond, wrapping, region_right, qp_right };
  const Fault fault = GENERATE(key, other_pd, before, beyond, wrapping, region_right, qp_right);
  CAPTURE(opcode, fault);

  const Device device;
  const Owned second_pd = ibv_alloc_pd(device.context);
  Shape shape{.type = either_type()};
  if (fault == qp_right) shape.access &= ~right;
  const Pair pair(device, shape, shape, 3 * size);
  const Owned middle = ibv_reg_mr(fault == other_pd ? second_pd : device.pd, pair.remote.data() + size, size,
                                  fault == region_right ? all_access & ~right : all_access);

  // Out of bounds, all but eight bytes of the message are within them.
  const size_t length = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : 4096;
  uint64_t address = pair.remote.address(size);
  if (fault == before) address -= 8;
  if (fault == beyond) address += size - length + 8;
  if (fault == wrapping) address = UINT64_MAX - 7;
  Request request(opcode, {pair.local.sge(length)});
  request.operands(1).at(address, middle->rkey ^ (fault == key));

  pair.responder.receive();
  CHECK(pair.requester.run(request) == IBV_WC_REM_ACCESS_ERR);
  CHECK(pair.requester.state() == IBV_QPS_ERR);
  CHECK(pair.remote.blank());
  const Pages original(size);
  original.fill();
  CHECK(pair.local.matches(original, size));
}

TEST_CASE("An access error reaches the responder as an event", "[protection]") {
  const Rig rig;
  REQUIRE(rig.requester.run(write(rig.local.sge(8)).at(rig.remote, rig.remote.size())) ==
          IBV_WC_REM_ACCESS_ERR);
  CHECK(rig.await_event(IBV_EVENT_QP_ACCESS_ERR).element.qp == rig.responder.qp);
}

TEST_CASE("The requester refuses a bad scatter entry", "[protection]") {
  const Rig rig({.type = either_type()});
  const Owned second_pd = ibv_alloc_pd(rig.context);
  const Buffer foreign(second_pd, size), read_only(rig.pd, size, 0);
  ibv_sge wrong_key = rig.local.sge(8);
  wrong_key.lkey ^= 1;
  const Request requests[] = {
      write(wrong_key), write(foreign.sge(8)), write(rig.local.sge(9, rig.local.size() - 8)),
      Request(IBV_WR_RDMA_WRITE, {rig.local.sge(100), wrong_key}), read(read_only.sge(8))};
  CHECK(rig.requester.run(Request(requests[GENERATE(0, 1, 2, 3, 4)]).at(rig.remote)) == IBV_WC_LOC_PROT_ERR);
  CHECK(rig.requester.state() == IBV_QPS_ERR);
  CHECK(rig.remote.blank());
}

TEST_CASE("A receive buffer that cannot be written fails both sides", "[protection]") {
  const Rig rig;
  const Buffer read_only(rig.pd, size, 0);
  rig.responder.receive({read_only.sge(size)});
  CHECK(rig.requester.run(send(rig.local.sge(100))) == IBV_WC_REM_OP_ERR);
  CHECK(rig.responder.next().status == IBV_WC_LOC_PROT_ERR);
  CHECK(read_only.blank());
}

TEST_CASE("A send never runs past its receive buffer", "[protection]") {
  const Rig rig;
  const size_t room = GENERATE(0, 100, 1024, 3000);
  rig.responder.receive({rig.remote.sge(room)});
  // Up to three bytes too many count as padding (§5.2.5).
  CHECK(rig.requester.run(send(rig.local.sge(room + 4))) == IBV_WC_REM_INV_REQ_ERR);
  CHECK(rig.responder.next().status == IBV_WC_LOC_LEN_ERR);
  CHECK(rig.remote.blank(room));
}

TEST_CASE("A misaligned atomic is an invalid request", "[protection]") {
  const Rig rig;
  Request add(IBV_WR_ATOMIC_FETCH_AND_ADD, {rig.local.sge(8)});
  CHECK(rig.requester.run(add.at(rig.remote, 4).operands(1)) == IBV_WC_REM_INV_REQ_ERR);
  CHECK(rig.await_event(IBV_EVENT_QP_REQ_ERR).element.qp == rig.responder.qp);
  CHECK(rig.remote.blank());
}

TEST_CASE("Memory taken away after registration is an error, not a crash", "[protection]") {
  const Rig rig({.type = either_type()});
  const ibv_wr_opcode opcode =
      GENERATE(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_SEND, IBV_WR_ATOMIC_FETCH_AND_ADD);
  const size_t length = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : GENERATE(8, size);
  const bool at_requester = GENERATE(true, false);
  CAPTURE(opcode, length, at_requester);

  // Unlike a hole left by munmap, this cannot be filled by someone else's mapping.
  const Pages& gone = at_requester ? rig.local : rig.remote;
  REQUIRE(mmap(gone.data(), gone.size(), PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) ==
          gone.data());
  rig.responder.receive({rig.remote.sge(size)});
  const ibv_wc_status status = rig.requester.run(Request(opcode, {rig.local.sge(length)}).at(rig.remote));
  if (at_requester) {
    CHECK(status == IBV_WC_LOC_PROT_ERR);
  } else {
    CAPTURE(status);
    CHECK((status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_OP_ERR));
  }
}

}  // namespace
}  // namespace metaroce::test
