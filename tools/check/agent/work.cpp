// Memory, work requests, completions and events.
#include <arpa/inet.h>

#include <algorithm>

#include "device.hpp"

namespace metaroce::agent {
namespace {

ibv_sge buffer_of(const Request& request) {
  return {request["address"], static_cast<uint32_t>(request["length"]),
          static_cast<uint32_t>(request["lkey"])};
}

}  // namespace

std::span<uint8_t> Device::memory(const Request& request, size_t size) const {
  const ibv_mr& mr = *mrs_.at(request["mr"]);
  const size_t offset = request["offset"];
  if (offset > mr.length || size > mr.length - offset) throw Refusal{ERANGE};
  return {static_cast<uint8_t*>(mr.addr) + offset, size};
}

Reply Device::store(const Request& request) {
  const auto data = request.bytes("data");
  std::ranges::copy(data, memory(request, data.size()).begin());
  return {};
}

Reply Device::load(const Request& request) {
  std::string text;
  for (const uint8_t byte : memory(request, request["size"])) {
    text += "0123456789abcdef"[byte >> 4];
    text += "0123456789abcdef"[byte & 15];
  }
  return Reply().add("data", text);
}

Reply Device::post_send(const Request& request) {
  ibv_sge buffer = buffer_of(request);
  ibv_send_wr wr{.wr_id = request["id"], .sg_list = &buffer, .num_sge = buffer.length != 0};
  wr.opcode = static_cast<ibv_wr_opcode>(request["opcode"]);
  wr.send_flags = request["flags"];
  const auto rkey = static_cast<uint32_t>(request["rkey"]);
  switch (wr.opcode) {
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
    case IBV_WR_ATOMIC_CMP_AND_SWP:
      wr.wr.atomic = {request["remote"], request["compare_add"], request["swap"], rkey};
      break;
    case IBV_WR_SEND_WITH_INV:
      wr.invalidate_rkey = rkey;
      break;
    case IBV_WR_BIND_MW:
      wr.num_sge = 0;
      wr.bind_mw = {mws_.at(request["mw"]),
                    rkey,
                    {mrs_.at(request["mr"]), buffer.addr, buffer.length, IBV_ACCESS_REMOTE_WRITE}};
      break;
    default:
      wr.wr.rdma = {request["remote"], rkey};
      wr.imm_data = htonl(request["imm"]);
  }
  ibv_send_wr* bad = nullptr;
  require_zero(ibv_post_send(qps_.at(request["qp"]), &wr, &bad));
  return {};
}

Reply Device::post_recv(const Request& request) {
  ibv_sge buffer = buffer_of(request);
  ibv_recv_wr wr{.wr_id = request["id"], .sg_list = &buffer, .num_sge = buffer.length != 0};
  ibv_recv_wr* bad = nullptr;
  require_zero(request.has("srq") ? ibv_post_srq_recv(srqs_.at(request["srq"]), &wr, &bad)
                                  : ibv_post_recv(qps_.at(request["qp"]), &wr, &bad));
  return {};
}

Reply Device::poll_cq(const Request& request) {
  ibv_wc wc{};
  const int count = ibv_poll_cq(cqs_.at(request["cq"]), 1, &wc);
  if (count < 0) throw Refusal{EIO};
  if (count == 0) return {};
  Reply reply = Reply().add("id", wc.wr_id).add("status", wc.status);
  if (wc.status != IBV_WC_SUCCESS) return reply;
  reply.add("opcode", wc.opcode).add("length", wc.byte_len);
  if (wc.wc_flags & IBV_WC_WITH_IMM) reply.add("imm", ntohl(wc.imm_data));
  if (wc.wc_flags & IBV_WC_WITH_INV) reply.add("invalidated", wc.invalidated_rkey);
  return reply;
}

Reply Device::poll_event(const Request&) {
  ibv_async_event event{};
  if (ibv_get_async_event(context(), &event) != 0) return {};
  ibv_ack_async_event(&event);
  return Reply().add("type", event.event_type);
}

}  // namespace metaroce::agent
