#include "transport/nic/translate.hpp"

#include <endian.h>

#include <span>

#include "transport/os/guard.hpp"

namespace metaroce::nic {
namespace {

using core::Operation;
using core::Status;

template <class Request>
std::span<const ibv_sge> segments_of(const Request& request) {
  return {request.sg_list, static_cast<size_t>(request.num_sge)};
}

ibv_wc_status status_of(Status status) {
  switch (status) {
    case Status::success:
      return IBV_WC_SUCCESS;
    case Status::flushed:
      return IBV_WC_WR_FLUSH_ERR;
    case Status::local_length:
      return IBV_WC_LOC_LEN_ERR;
    case Status::local_protection:
      return IBV_WC_LOC_PROT_ERR;
    case Status::local_access:
      return IBV_WC_LOC_ACCESS_ERR;
    case Status::bind_error:
      return IBV_WC_MW_BIND_ERR;
    case Status::bad_response:
      return IBV_WC_BAD_RESP_ERR;
    case Status::remote_invalid_request:
      return IBV_WC_REM_INV_REQ_ERR;
    case Status::remote_access:
      return IBV_WC_REM_ACCESS_ERR;
    case Status::remote_operation:
      return IBV_WC_REM_OP_ERR;
    case Status::retry_exceeded:
      return IBV_WC_RETRY_EXC_ERR;
    case Status::rnr_retry_exceeded:
      return IBV_WC_RNR_RETRY_EXC_ERR;
    case Status::work_timeout:
      return IBV_WC_RESP_TIMEOUT_ERR;
  }
  return IBV_WC_GENERAL_ERR;
}

ibv_wc_opcode opcode_of(Operation operation, bool is_receive) {
  switch (operation) {
    case Operation::send:
      return is_receive ? IBV_WC_RECV : IBV_WC_SEND;
    case Operation::write:
      return is_receive ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RDMA_WRITE;
    case Operation::read:
      return is_receive ? IBV_WC_DRIVER1 : IBV_WC_RDMA_READ;  // §10.7
    case Operation::fetch_add:
      return IBV_WC_FETCH_ADD;
    case Operation::compare_swap:
      return IBV_WC_COMP_SWAP;
    case Operation::bind:
      return IBV_WC_BIND_MW;
    case Operation::invalidate:
      return IBV_WC_LOCAL_INV;
  }
  return IBV_WC_SEND;
}

// To fence, UCX reads 8 bytes through a key that only Mellanox NICs provide. Its release builds do not check,
// and elsewhere send its value for "none", which is never a key of ours. An empty Read fences just as well.
bool is_ucx_fence(const ibv_send_wr& request) {
  return request.opcode == IBV_WR_RDMA_READ && request.wr.rdma.rkey == 0xff &&
         request.wr.rdma.remote_addr == 0 && length_of(request) == 8;
}

core::Binding binding_of(const ibv_send_wr& request) {
  const auto& [window, new_key, info] = request.bind_mw;
  const uint32_t region_key = info.length != 0 && info.mr != nullptr ? info.mr->lkey : 0;
  return {window->rkey, new_key, region_key, info.mw_access_flags, info.addr, info.length};
}

}  // namespace

std::optional<Operation> operation_of(ibv_wr_opcode opcode) {
  switch (opcode) {
    case IBV_WR_SEND:
    case IBV_WR_SEND_WITH_IMM:
    case IBV_WR_SEND_WITH_INV:
      return Operation::send;
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      return Operation::write;
    case IBV_WR_RDMA_READ:
    case IBV_WR_DRIVER1:
      return Operation::read;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      return Operation::fetch_add;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      return Operation::compare_swap;
    case IBV_WR_BIND_MW:
      return Operation::bind;
    case IBV_WR_LOCAL_INV:
      return Operation::invalidate;
    default:
      return std::nullopt;
  }
}

bool is_inline(const ibv_send_wr& request) {
  if ((request.send_flags & IBV_SEND_INLINE) == 0) return false;
  const auto operation = operation_of(request.opcode);
  return operation == Operation::send || operation == Operation::write;
}

uint64_t length_of(const ibv_send_wr& request) {
  uint64_t length = 0;
  for (const ibv_sge& segment : segments_of(request)) length += segment.length;
  return length;
}

void translate(const ibv_send_wr& request, core::SendWork& work) {
  const ibv_wr_opcode opcode = request.opcode;
  const Operation operation = *operation_of(opcode);
  core::Request& to =
      work.request = {.id = request.wr_id,
                      .operation = operation,
                      .signaled = (request.send_flags & IBV_SEND_SIGNALED) != 0,
                      .solicited = (request.send_flags & IBV_SEND_SOLICITED) != 0,
                      .has_immediate = opcode == IBV_WR_SEND_WITH_IMM ||
                                       opcode == IBV_WR_RDMA_WRITE_WITH_IMM || opcode == IBV_WR_DRIVER1,
                      .invalidates = opcode == IBV_WR_SEND_WITH_INV,
                      .fence = (request.send_flags & IBV_SEND_FENCE) != 0,
                      .completion_fence = (request.send_flags & METAROCE_SHIM_COMPLETION_FENCE) != 0};
  if (to.has_immediate) to.immediate = be32toh(request.imm_data);
  if (to.invalidates || operation == Operation::invalidate) to.immediate = request.invalidate_rkey;
  if (operation == Operation::bind) work.binding = binding_of(request);
  if (core::is_atomic(operation)) {
    const auto& atomic = request.wr.atomic;
    to.remote_address = atomic.remote_addr;
    to.remote_key = atomic.rkey;
    to.operand = operation == Operation::fetch_add ? atomic.compare_add : atomic.swap;
    to.compare = operation == Operation::fetch_add ? 0 : atomic.compare_add;
  } else if (operation == Operation::write || operation == Operation::read) {
    to.remote_address = request.wr.rdma.remote_addr;
    to.remote_key = request.wr.rdma.rkey;
  }

  work.list.clear();
  work.inline_data.clear();
  if (operation == Operation::bind || operation == Operation::invalidate || is_ucx_fence(request)) return;
  if (!is_inline(request)) {
    for (const ibv_sge& segment : segments_of(request))
      work.list.add({segment.addr, segment.length, segment.lkey});
    return;
  }
  work.inline_data.resize(length_of(request));
  std::byte* at = work.inline_data.data();
  for (const ibv_sge& segment : segments_of(request)) {
    if (!os::guard::copy(at, reinterpret_cast<const std::byte*>(segment.addr), segment.length)) {
      to.status = Status::local_protection;
    }
    at += segment.length;
  }
}

void translate(const ibv_recv_wr& request, unsigned flags, core::ReceiveWork& work) {
  work.id = request.wr_id;
  work.completion_fence = (flags & METAROCE_SHIM_COMPLETION_FENCE) != 0;
  work.list.clear();
  for (const ibv_sge& segment : segments_of(request))
    work.list.add({segment.addr, segment.length, segment.lkey});
}

ibv_wc translate(const core::Completion& completion) {
  ibv_wc wc{.wr_id = completion.id,
            .status = status_of(completion.status),
            .opcode = opcode_of(completion.operation, completion.is_receive),
            .byte_len = completion.length};
  if (completion.has_immediate) {
    wc.imm_data = htobe32(completion.immediate);
    wc.wc_flags = IBV_WC_WITH_IMM;
  } else if (completion.invalidated) {
    wc.invalidated_rkey = completion.immediate;
    wc.wc_flags = IBV_WC_WITH_INV;
  }
  return wc;
}

core::Duration timeout_of(uint8_t code) { return core::Duration(code == 0 ? 0 : int64_t{4096} << code); }

void merge(ibv_qp_attr& into, const ibv_qp_attr& from, int mask) {
  const auto copy = [&](int attribute, auto ibv_qp_attr::* field) {
    if ((mask & attribute) != 0) into.*field = from.*field;
  };
  copy(IBV_QP_EN_SQD_ASYNC_NOTIFY, &ibv_qp_attr::en_sqd_async_notify);
  copy(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
  copy(IBV_QP_PKEY_INDEX, &ibv_qp_attr::pkey_index);
  copy(IBV_QP_PORT, &ibv_qp_attr::port_num);
  copy(IBV_QP_QKEY, &ibv_qp_attr::qkey);
  copy(IBV_QP_AV, &ibv_qp_attr::ah_attr);
  copy(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu);
  copy(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout);
  copy(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt);
  copy(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry);
  copy(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn);
  copy(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic);
  copy(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer);
  copy(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn);
  copy(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic);
  copy(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num);
}

}  // namespace metaroce::nic
