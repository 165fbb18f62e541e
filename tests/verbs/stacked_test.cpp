// The `verbs` back end: where it puts fences, and what only it does. `metaroce check-backend` has the rest.
#include "backends/verbs/fences.hpp"
#include "tests/verbs/test_case.hpp"

namespace metaroce::test {
namespace {

using Choice = std::pair<bool, uint32_t>;  // The fence, and the size of the tail.

struct Planner : verbs::Fences {
  Choice operator()(ibv_wr_opcode opcode, uint64_t address, uint64_t length) {
    const auto [fence, tail] = plan(*Request(opcode).at(address, 1).wr(), length);
    return {fence, tail};
  }
};

TEST_CASE("A write's tail is its last aligned word", "[stacked]") {
  for (const auto& [address, length, tail] : std::vector<std::array<uint32_t, 3>>{
           {0, 0, 0}, {0, 1, 0}, {0, 8, 0}, {3, 5, 0}, {3, 6, 1}, {0, 12, 4}, {0, 4096, 8}, {1, 4096, 1}}) {
    CHECK(Planner()(IBV_WR_RDMA_WRITE, address, length).second == tail);
  }
  CHECK(Planner()(IBV_WR_RDMA_WRITE_WITH_IMM, 0, 4096).second == 0);
}

TEST_CASE("Whatever changes memory waits for earlier changes", "[stacked]") {
  Planner plan;
  const auto changes = {IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM};
  CHECK_FALSE(plan(IBV_WR_RDMA_READ, 0, 8).first);
  CHECK_FALSE(plan(GENERATE(IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_ATOMIC_FETCH_AND_ADD), 0, 8).first);
  for (const ibv_wr_opcode opcode : changes) {
    CHECK_FALSE(plan(opcode, 0, 0).first);
    CHECK(plan(opcode, 1 << 20, 4096).first);
  }
}

TEST_CASE("A read waits for changes, and not for reads", "[stacked]") {
  Planner plan;
  CHECK_FALSE(plan(IBV_WR_RDMA_READ, 0, 8).first);
  plan(GENERATE(IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_ATOMIC_CMP_AND_SWP), 1000, 8);
  CHECK(plan(IBV_WR_RDMA_READ, 0, 8).first);
  CHECK_FALSE(plan(IBV_WR_RDMA_READ, 0, 8).first);
}

TEST_CASE("A flush of split writes fits a CQ as deep as the send queue", "[stacked]") {
  const Rig rig({.cap = {64, 0, 1, 1}, .cq_depth = 64});
  rig.requester.post(Request(IBV_WR_SEND).id(0));
  for (uint64_t id = 1; id < 64; ++id) rig.requester.post(write(rig.local.sge(64)).at(rig.remote).id(id));
  CHECK(rig.requester.try_post(write(rig.local.sge(64)).at(rig.remote)) == ENOMEM);
  rig.requester.move_to(IBV_QPS_ERR);
  std::array<ibv_wc, 65> flushed{};
  REQUIRE(ibv_poll_cq(rig.requester.cq, flushed.size(), flushed.data()) == 64);
  for (uint64_t id = 0; id < 64; ++id) {
    CHECK(flushed.at(id).wr_id == id);
    CHECK(flushed.at(id).status == IBV_WC_WR_FLUSH_ERR);
  }
}

TEST_CASE("Only an RC QP with rc_ordering splits its writes", "[stacked]") {
  const Rig rig;
  const Endpoint near(rig, {.type = either_type()}), far(rig, near.shape);
  const bool is_ordered = GENERATE(true, false);
  REQUIRE(metarocedv_set_qp_option(near.qp, "rc_ordering", is_ordered ? "on" : "Off", nullptr, 0) == 0);
  connect(near, far);
  near.post(write(rig.local.sge(64)).at(rig.remote));
  near.done();
  const bool is_split = is_ordered && near.shape.type == IBV_QPT_RC;
  // A tail that is out of bounds fails by itself, after the body.
  const Owned short_of_a_word = ibv_reg_mr(rig.pd, &rig.remote[1000], 56, all_access);
  CHECK(near.run(write(rig.local.sge(64)).at(rig.remote.address(1000), short_of_a_word->rkey)) ==
        IBV_WC_REM_ACCESS_ERR);
  CHECK(rig.remote.blank(1000, 56) == !is_split);
  CHECK(rig.remote.blank(1056));
}

TEST_CASE("On the software NIC, max_msg_sz holds at the least MTU", "[stacked]") {
  const Device device;
  const Shape shape{.mtu = IBV_MTU_256};
  constexpr size_t length = 65536 * 256 + 100;
  const Pair pair(device, shape, shape, length);
  CHECK(device.port().max_msg_sz == 1 << 30);
  pair.responder.receive({pair.remote.sge(length)});
  REQUIRE(pair.requester.run(send(pair.local.sge(length))) == IBV_WC_SUCCESS);
  CHECK(pair.responder.done().byte_len == length);
  CHECK(pair.remote.matches(pair.local, length));
}

TEST_CASE("What the back end lacks is not advertised", "[stacked]") {
  const Device device;
  CHECK(device.limits.max_mw == 0);
  CHECK((device.limits.device_cap_flags & IBV_DEVICE_MEM_WINDOW) == 0);
  ibv_device_attr_ex extended{};
  REQUIRE(ibv_query_device_ex(device.context, nullptr, &extended) == 0);
  CHECK(extended.completion_timestamp_mask == 0);
}

}  // namespace
}  // namespace metaroce::test
