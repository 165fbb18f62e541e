// The ibv_wr_* interface.
#include "tests/verbs/test_case.hpp"

namespace metaroce::test {
namespace {

constexpr uint64_t every_operation = (IBV_QP_EX_WITH_SEND_WITH_INV << 1) - 1;

struct Batching : Rig {
  explicit Batching(uint32_t depth = 16)
      : Rig({.cap = {depth, 16, 2, 2, 64}, .signal_all = true, .send_ops = every_operation}) {}

  void add_write(size_t offset) const {
    ibv_wr_rdma_write(qp, remote.mr->rkey, remote.address(offset));
    ibv_wr_set_sge(qp, local.mr->lkey, local.address(offset), 8);
  }

  ibv_qp_ex* qp = ibv_qp_to_qp_ex(requester.qp);
};

TEST_CASE("One batch holds every operation", "[send_batch]") {
  const Batching rig;
  ibv_qp_ex* qp = rig.qp;
  const Buffer results(rig.pd, 4096);
  const uint32_t rkey = rig.remote.mr->rkey;
  for (size_t slot = 0; slot < 3; ++slot) rig.responder.receive({rig.remote.sge(100, 1000 + slot * 100)});

  ibv_wr_start(qp);
  rig.add_write(0);
  ibv_wr_rdma_read(qp, rkey, rig.remote.address());
  ibv_wr_set_sge(qp, results.mr->lkey, results.address(), 8);
  ibv_wr_atomic_fetch_add(qp, rkey, rig.remote.address(8), 5);
  ibv_wr_set_sge(qp, results.mr->lkey, results.address(8), 8);
  ibv_wr_atomic_cmp_swp(qp, rkey, rig.remote.address(8), 5, 6);
  ibv_wr_set_sge(qp, results.mr->lkey, results.address(16), 8);
  ibv_wr_send(qp);
  const ibv_sge halves[] = {rig.local.sge(30), rig.local.sge(70, 30)};
  ibv_wr_set_sge_list(qp, 2, halves);
  ibv_wr_send_imm(qp, 11);
  char text[] = "inline";
  const ibv_data_buf pieces[] = {{text, 2}, {text + 2, 2}, {text + 4, 3}};
  ibv_wr_set_inline_data_list(qp, 3, pieces);
  text[0] = 'X';
  qp->wr_id = 77;
  ibv_wr_rdma_write_imm(qp, rkey, 0, 12);
  REQUIRE(ibv_wr_complete(qp) == 0);

  for (const ibv_wc_opcode opcode :
       {IBV_WC_RDMA_WRITE, IBV_WC_RDMA_READ, IBV_WC_FETCH_ADD, IBV_WC_COMP_SWAP, IBV_WC_SEND, IBV_WC_SEND}) {
    CHECK(rig.requester.done().opcode == opcode);
  }
  CHECK(rig.requester.done().wr_id == 77);
  CHECK(results.word(0) == rig.local.word());
  CHECK(results.word(16) == 5);
  CHECK(rig.remote.word(8) == 6);
  CHECK(rig.responder.done().byte_len == 100);
  CHECK(rig.remote.matches(rig.local, 100, 1000));
  CHECK(rig.responder.done().imm_data == 11);
  CHECK(std::string(reinterpret_cast<char*>(&rig.remote[1100])) == "inline");
  CHECK(rig.responder.done().imm_data == 12);
}

TEST_CASE("A batch binds and invalidates windows", "[send_batch]") {
  const Batching rig;
  const Owned window = ibv_alloc_mw(rig.pd, IBV_MW_TYPE_2);
  const ibv_mw_bind_info info{rig.local.mr, rig.local.address(), 64, IBV_ACCESS_REMOTE_READ};
  const uint32_t first = ibv_inc_rkey(window->rkey), second = ibv_inc_rkey(first);
  ibv_wr_start(rig.qp);
  ibv_wr_bind_mw(rig.qp, window, first, &info);
  ibv_wr_local_inv(rig.qp, first);
  ibv_wr_bind_mw(rig.qp, window, second, &info);
  REQUIRE(ibv_wr_complete(rig.qp) == 0);
  for (int count = 0; count < 3; ++count) rig.requester.done();
  CHECK(rig.responder.run(read(rig.remote.sge(64)).at(info.addr, second)) == IBV_WC_SUCCESS);

  ibv_qp_ex* peer = ibv_qp_to_qp_ex(rig.responder.qp);
  rig.requester.receive();
  ibv_wr_start(peer);
  ibv_wr_send_inv(peer, second);
  REQUIRE(ibv_wr_complete(peer) == 0);
  CHECK(rig.requester.done().invalidated_rkey == second);
}

TEST_CASE("A batch is posted whole or not at all", "[send_batch]") {
  const Batching rig(4);
  ibv_wr_start(rig.qp);
  rig.add_write(8);
  SECTION("aborted") { ibv_wr_abort(rig.qp); }
  SECTION("too much inline data") {
    ibv_wr_send(rig.qp);
    ibv_wr_set_inline_data(rig.qp, rig.local.data(), 65);
    CHECK(ibv_wr_complete(rig.qp) == EINVAL);
  }
  SECTION("too many scatter entries") {
    const ibv_sge list[3]{};
    ibv_wr_set_sge_list(rig.qp, 3, list);
    CHECK(ibv_wr_complete(rig.qp) == EINVAL);
  }
  SECTION("a request that the NIC refuses") {
    const ibv_mw_bind_info info{};
    ibv_wr_bind_mw(rig.qp, nullptr, 0, &info);
    CHECK(ibv_wr_complete(rig.qp) == EINVAL);
  }
  SECTION("longer than the queue") {
    for (int count = 0; count < 4; ++count) rig.add_write(8);
    CHECK(ibv_wr_complete(rig.qp) == ENOMEM);
  }

  ibv_wr_start(rig.qp);
  for (int count = 0; count < 4; ++count) rig.add_write(0);
  REQUIRE(ibv_wr_complete(rig.qp) == 0);
  for (int count = 0; count < 4; ++count) rig.requester.done();
  CHECK(rig.requester.quiet());
  CHECK(rig.remote.blank(8));
}

TEST_CASE("A UD batch has addresses, and only sends", "[send_batch]") {
  const Rig rig({.type = IBV_QPT_UD, .send_ops = IBV_QP_EX_WITH_SEND});
  ibv_ah_attr vector = rig.vector();
  const Owned ah = ibv_create_ah(rig.pd, &vector);
  ibv_qp_ex* qp = ibv_qp_to_qp_ex(rig.requester.qp);
  rig.responder.receive({rig.remote.sge(100)});
  ibv_wr_start(qp);
  ibv_wr_send(qp);
  ibv_wr_set_ud_addr(qp, ah, rig.responder.qp->qp_num, qkey);
  ibv_wr_set_inline_data(qp, rig.local.data(), 9);
  REQUIRE(ibv_wr_complete(qp) == 0);
  CHECK(rig.responder.done().byte_len == grh_size + 9);

  ibv_qp_init_attr_ex attr = rig.requester.init_attr();
  attr.send_ops_flags |= IBV_QP_EX_WITH_RDMA_WRITE;
  CHECK(refusal(ibv_create_qp_ex(rig.context, &attr)) == EOPNOTSUPP);
  CHECK(ibv_qp_to_qp_ex(Endpoint(rig).qp) == nullptr);
}

}  // namespace
}  // namespace metaroce::test
