#include "provider/send_batch.hpp"

#include <algorithm>

#include "provider/qp.hpp"

namespace metaroce::provider {

SendBatch::SendBatch(const ibv_qp_cap& cap)
    : cap_(cap),
      requests_(new ibv_send_wr[cap.max_send_wr]),
      entries_(new ibv_sge[size_t{cap.max_send_wr} * cap.max_send_sge]),
      inline_data_(new std::byte[size_t{cap.max_send_wr} * cap.max_inline_data]) {}

void SendBatch::start() {
  mutex_.lock();
  count_ = 0;
  error_ = 0;
}

void SendBatch::fail(int error, const char* cause) {
  if (!error_) error_ = os::refuse(error, "%s", cause);
}

ibv_send_wr& SendBatch::add(ibv_wr_opcode opcode, uint64_t id, unsigned flags) {
  if (count_ == cap_.max_send_wr) fail(ENOMEM, "there are more requests than max_send_wr");
  if (error_) return discarded_;
  ibv_send_wr& request = requests_[count_];
  // The setter decides whether data is inline.
  request = {.wr_id = id,
             .sg_list = &entries_[count_ * cap_.max_send_sge],
             .opcode = opcode,
             .send_flags = flags & ~unsigned{IBV_SEND_INLINE}};
  if (count_ > 0) requests_[count_ - 1].next = &request;
  ++count_;
  return request;
}

ibv_send_wr& SendBatch::last() {
  if (count_ == 0) fail(EINVAL, "a setter came before any request");
  return error_ ? discarded_ : requests_[count_ - 1];
}

void SendBatch::set_scatter_list(std::span<const ibv_sge> list) {
  ibv_send_wr& request = last();
  if (list.size() > cap_.max_send_sge) fail(EINVAL, "there are more scatter entries than max_send_sge");
  if (error_) return;
  std::ranges::copy(list, request.sg_list);
  request.num_sge = static_cast<int>(list.size());
}

void SendBatch::set_inline_data(std::span<const ibv_data_buf> buffers) {
  ibv_send_wr& request = last();
  if (error_) return;
  std::byte* const copy = inline_data_.get() + (count_ - 1) * cap_.max_inline_data;
  uint32_t length = 0;
  for (const ibv_data_buf& buffer : buffers) {
    if (buffer.length > cap_.max_inline_data - length)
      return fail(EINVAL, "there is more inline data than max_inline_data");
    std::copy_n(static_cast<const std::byte*>(buffer.addr), buffer.length, copy + length);
    length += buffer.length;
  }
  request.sg_list[0] = {reinterpret_cast<uintptr_t>(copy), length, 0};
  request.num_sge = 1;
  request.send_flags |= IBV_SEND_INLINE;
}

namespace {

SendBatch& batch_of(ibv_qp_ex* qp) { return *qp_of(&qp->qp_base).batch; }

ibv_send_wr& add(ibv_qp_ex* qp, ibv_wr_opcode opcode, uint32_t immediate_or_key = 0) {
  ibv_send_wr& request = batch_of(qp).add(opcode, qp->wr_id, qp->wr_flags);
  request.imm_data = immediate_or_key;
  return request;
}

int complete(ibv_qp_ex* verbs) {
  const Qp& qp = qp_of(&verbs->qp_base);
  int error = qp.batch->error();
  if (!error && qp.batch->list()) error = qp.shim->post_send_all(qp.nic_qp, qp.batch->list());
  qp.batch->end();
  return reported("ibv_wr_complete", error);
}

void set_builders(ibv_qp_ex& ops) {
  ops.wr_send = [](ibv_qp_ex* qp) { add(qp, IBV_WR_SEND); };
  ops.wr_send_imm = [](ibv_qp_ex* qp, __be32 immediate) { add(qp, IBV_WR_SEND_WITH_IMM, immediate); };
  ops.wr_send_inv = [](ibv_qp_ex* qp, uint32_t key) { add(qp, IBV_WR_SEND_WITH_INV, key); };
  ops.wr_local_inv = [](ibv_qp_ex* qp, uint32_t key) { add(qp, IBV_WR_LOCAL_INV, key); };
  ops.wr_rdma_read = [](ibv_qp_ex* qp, uint32_t key, uint64_t address) {
    add(qp, IBV_WR_RDMA_READ).wr.rdma = {address, key};
  };
  ops.wr_rdma_write = [](ibv_qp_ex* qp, uint32_t key, uint64_t address) {
    add(qp, IBV_WR_RDMA_WRITE).wr.rdma = {address, key};
  };
  ops.wr_rdma_write_imm = [](ibv_qp_ex* qp, uint32_t key, uint64_t address, __be32 immediate) {
    add(qp, IBV_WR_RDMA_WRITE_WITH_IMM, immediate).wr.rdma = {address, key};
  };
  ops.wr_atomic_cmp_swp = [](ibv_qp_ex* qp, uint32_t key, uint64_t address, uint64_t compare, uint64_t swap) {
    add(qp, IBV_WR_ATOMIC_CMP_AND_SWP).wr.atomic = {address, compare, swap, key};
  };
  ops.wr_atomic_fetch_add = [](ibv_qp_ex* qp, uint32_t key, uint64_t address, uint64_t addend) {
    add(qp, IBV_WR_ATOMIC_FETCH_AND_ADD).wr.atomic = {address, addend, 0, key};
  };
  ops.wr_bind_mw = [](ibv_qp_ex* qp, ibv_mw* window, uint32_t key, const ibv_mw_bind_info* info) {
    add(qp, IBV_WR_BIND_MW).bind_mw = {window, key, *info};
  };
}

void set_setters(ibv_qp_ex& ops) {
  ops.wr_set_ud_addr = [](ibv_qp_ex* qp, ibv_ah* ah, uint32_t number, uint32_t qkey) {
    batch_of(qp).last().wr.ud = {ah, number, qkey};
  };
  ops.wr_set_sge = [](ibv_qp_ex* qp, uint32_t key, uint64_t address, uint32_t length) {
    const ibv_sge only{address, length, key};
    batch_of(qp).set_scatter_list({&only, 1});
  };
  ops.wr_set_sge_list = [](ibv_qp_ex* qp, size_t count, const ibv_sge* list) {
    batch_of(qp).set_scatter_list({list, count});
  };
  ops.wr_set_inline_data = [](ibv_qp_ex* qp, void* address, size_t length) {
    const ibv_data_buf only{address, length};
    batch_of(qp).set_inline_data({&only, 1});
  };
  ops.wr_set_inline_data_list = [](ibv_qp_ex* qp, size_t count, const ibv_data_buf* list) {
    batch_of(qp).set_inline_data({list, count});
  };
}

}  // namespace

void enable_send_batch(Qp& qp, uint64_t operations) {
  constexpr uint64_t datagram = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
  constexpr uint64_t rdma =
      IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ;
  constexpr uint64_t atomics = IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
  constexpr uint64_t windows =
      IBV_QP_EX_WITH_SEND_WITH_INV | IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_BIND_MW;
  const ibv_device_attr& device = context_of(qp.verbs().context).limits.device;
  const uint64_t connected = datagram | rdma | (device.atomic_cap != IBV_ATOMIC_NONE ? atomics : 0) |
                             (device.max_mw != 0 ? windows : 0);
  require(qp.shim->post_send_all, EOPNOTSUPP, "the device has no ibv_wr_* calls");
  require((operations & ~(qp.verbs().qp_type == IBV_QPT_UD ? datagram : connected)) == 0, EOPNOTSUPP,
          "send_ops_flags %#lx are not all supported", operations);
  qp.batch = std::make_unique<SendBatch>(qp.cap);
  Libibverbs::of(qp.verbs().context->device).mark_extended(qp);
  qp.qp.wr_start = [](ibv_qp_ex* started) { batch_of(started).start(); };
  qp.qp.wr_abort = [](ibv_qp_ex* aborted) { batch_of(aborted).end(); };
  qp.qp.wr_complete = complete;
  set_builders(qp.qp);
  set_setters(qp.qp);
}

}  // namespace metaroce::provider
