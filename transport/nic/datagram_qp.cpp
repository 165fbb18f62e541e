#include "transport/nic/datagram_qp.hpp"

#include "transport/nic/adapter.hpp"
#include "transport/nic/grh.hpp"
#include "transport/nic/translate.hpp"
#include "transport/protection/mcrc.hpp"

namespace metaroce::nic {
namespace {

using core::Status;

// A work request with this bit in its Q_Key asks for the QP's own.
constexpr uint32_t own_qkey = 1U << 31;

}  // namespace

DatagramQp::DatagramQp(const metaroce_shim_qp_init& init, Worker& worker)
    : Qp(init, worker, worker.shard().free_number()), entropy_(worker.shard().nic().next_entropy++) {
  worker.shard().add(number(), *this);
}

DatagramQp::~DatagramQp() {
  const auto lock = worker_.lock();
  worker_.finish_call();
  worker_.shard().remember(*this);
  worker_.shard().remove(number());
  wipe();
}

int DatagramQp::modify(const ibv_qp_attr& attr, int mask, const metaroce_shim_path* /*path*/) {
  const auto lock = worker_.lock();
  worker_.finish_call();
  merge(attr_, attr, mask);
  if ((mask & IBV_QP_STATE) == 0 || attr.qp_state == attr_.qp_state) return 0;

  set_state(attr.qp_state);
  if (attr.qp_state == IBV_QPS_RESET) {
    sends_.clear();
    receives_.clear();
    wipe();
  } else if (attr.qp_state == IBV_QPS_ERR) {
    fail(core::Failure::asked);
  } else if (attr.qp_state == IBV_QPS_SQD && std::exchange(attr_.en_sqd_async_notify, 0) != 0) {
    raise(IBV_EVENT_SQ_DRAINED);
  }
  worker_.shard().touch(*this);
  worker_.finish_call();
  return 0;
}

bool DatagramQp::allows(const ibv_send_wr& request) const {
  return (request.opcode == IBV_WR_SEND || request.opcode == IBV_WR_SEND_WITH_IMM) &&
         request.wr.ud.ah != nullptr;
}

void DatagramQp::submit(const ibv_send_wr& request) {
  Send& message = sends_.spare();
  prepare(request, message.work);
  message.path = reinterpret_cast<const metaroce_shim_ah*>(request.wr.ud.ah)->path;
  message.qp = request.wr.ud.remote_qpn;
  message.qkey = (request.wr.ud.remote_qkey & own_qkey) != 0 ? attr_.qkey : request.wr.ud.remote_qkey;
  sends_.push();
  worker_.shard().touch(*this);
}

void DatagramQp::submit(const ibv_recv_wr& request, unsigned flags) {
  translate(request, flags, receives_.spare());
  receives_.push();
  if (attr_.qp_state == IBV_QPS_ERR) flush_receives();
}

void DatagramQp::serve(Time now, core::Output& output, core::Allowance /*allowance*/) {
  for (; !sends_.empty() && attr_.qp_state != IBV_QPS_SQD; sends_.pop()) {
    const core::Request& request = sends_.front().work.request;
    const bool is_working = attr_.qp_state == IBV_QPS_RTS;
    const Status status = is_working ? send(sends_.front(), now, output) : Status::flushed;
    // Only the send queue fails, and the program may start it again.
    if (is_working && status != Status::success) attr_.qp_state = IBV_QPS_SQE;
    complete({.id = request.id, .status = status, .signaled = request.signaled});
  }
}

Status DatagramQp::send(const Send& message, Time now, core::Output& output) {
  const auto& [request, list, inline_data, binding] = message.work;
  if (request.status != Status::success) return request.status;
  const Ports& ports = worker_.shard().ports();
  const netdev::Interface* const interface = ports.find(nic.index, nic.interface);
  const uint32_t mtu = bytes_of(
      interface != nullptr ? active_mtu(*interface, worker_.shard().ports().protection_size) : IBV_MTU_4096);
  if (list.length() + inline_data.size() > mtu) return Status::local_length;
  payload_.resize(list.length());
  if (!gather(list, 0, {.payload = payload_})) return Status::local_protection;

  const metaroce_shim_path& path = message.path;
  const uint32_t dscp =
      path.traffic_class != 0 ? path.traffic_class >> 2 : nic.adapter->settings().profile.data_dscp;
  const wire::Route route{ports.path(wire::Address::from_bytes(path.local.raw),
                                     wire::Address::from_bytes(path.remote.raw), nic.index),
                          entropy_, static_cast<uint8_t>(dscp)};
  protocol::send_datagram({message.qp,
                           number(),
                           {message.qkey, request.immediate, request.has_immediate, request.solicited},
                           inline_data.empty() ? payload_ : inline_data},
                          route, now, output);
  ++counters_.datagrams_sent;
  return Status::success;
}

bool DatagramQp::receive(const core::Arrival& arrival, Time /*now*/, core::Output& output) {
  const core::Profile& profile = nic.adapter->settings().profile;
  for (const wire::Bytes packet : arrival.packets) {
    const auto datagram = protocol::read_datagram(packet, arrival.route, profile, counters_, output);
    if (datagram) take(*datagram, arrival.route, packet.size() + protection::mcrc_size);
  }
  return false;
}

void DatagramQp::take(const protocol::Datagram& datagram, const wire::Route& route, size_t packet_size) {
  if (attr_.qp_state < IBV_QPS_RTR || attr_.qp_state == IBV_QPS_ERR) {
    ++counters_.drop_unknown_qp;
    return;
  }
  if (datagram.header.qkey != attr_.qkey) {
    ++counters_.drop_datagram_qkey;
    return;
  }
  const size_t length = sizeof(Grh) + datagram.payload.size();
  if (const std::optional<uint64_t> room = next_receive(length); !room || *room < length) {
    ++(room ? counters_.drop_datagram_too_long : counters_.drop_datagram_no_receive);
    return;
  }

  const core::ReceiveWork& work = receives_.front();
  const Grh grh = make_grh(route, packet_size);
  core::Completion completion{.id = work.id,
                              .length = static_cast<uint32_t>(length),
                              .immediate = datagram.header.immediate,
                              .is_receive = true,
                              .solicited = datagram.header.solicited,
                              .has_immediate = datagram.header.has_immediate};
  if (!scatter(work.list, 0, grh, core::Access::receive) ||
      !scatter(work.list, grh.size(), datagram.payload, core::Access::receive)) {
    completion.status = Status::local_protection;
  }
  receives_.pop();
  ++counters_.datagrams_received;

  ibv_wc wc = translate(completion);
  wc.src_qp = datagram.source_qp;
  wc.wc_flags |= IBV_WC_GRH;
  // Ethernet has no service level. ConnectX NICs put the kind of IP header here, and UCX depends on it.
  wc.sl = route.path.local.is_v4() ? 2 : 1;
  deliver(wc, completion);
  if (completion.status != Status::success) fail(core::Failure::work);
}

std::optional<uint64_t> DatagramQp::next_receive(size_t length) {
  if (!receives_.empty()) return receives_.front().list.length();
  if (init_.srq == nullptr) return std::nullopt;
  const std::optional<uint64_t> room = static_cast<Srq*>(init_.srq)->draw_if_fits(receives_.spare(), length);
  if (room >= length) receives_.push();
  return room;
}

void DatagramQp::fail(core::Failure failure) {
  flush_receives();
  failed(failure);
}

void DatagramQp::flush_receives() {
  for (; !receives_.empty(); receives_.pop()) {
    complete({.id = receives_.front().id, .status = Status::flushed, .is_receive = true});
  }
}

}  // namespace metaroce::nic
