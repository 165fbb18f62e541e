#include "tests/protocol/bench.hpp"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "tools/sim/fabric.hpp"

namespace metaroce::protocol::test {
namespace {

bool is_data(const Seen& packet) {
  const Opcode opcode = packet.base.opcode;
  return opcode != Opcode::ack && opcode != Opcode::rnr_cancel && opcode != Opcode::control;
}

void add_word(std::string& text, const std::string& word) { text += (text.empty() ? "" : " ") + word; }

void append(Packets& packets, const Packets& more) {
  packets.insert(packets.end(), more.begin(), more.end());
}

}  // namespace

std::string fsns(const Packets& packets) {
  std::string text;
  for (const Seen& packet : packets) {
    if (!is_data(packet)) continue;
    const wire::Meth& meth = packet.data.meth;
    add_word(text, std::to_string(packet.base.flow) + ":" + std::to_string(meth.fsn.value) +
                       (meth.retransmission ? "R" : "") + (meth.timeout ? "T" : ""));
  }
  return text;
}

std::string asks(const Packets& packets) {
  std::string text;
  for (const Seen& packet : packets) text += !is_data(packet) ? "" : packet.data.meth.ack_request ? "1" : "0";
  return text;
}

int filling(const Region& region, size_t offset, size_t size) {
  const auto range = std::span(region.bytes).subspan(offset, size);
  return std::ranges::count(range, range[0]) == std::ssize(range) ? static_cast<int>(range[0]) : -1;
}

wire::Reth whole(const Region& region) { return {Region::address, region.key, region.segment().length}; }

wire::Path path(uint32_t plane) { return sim::Fabric::path(0, 1, plane); }

Setup one_flow(uint32_t packets) {
  return {.profile = {.fwnd_max = 256, .fast_start_window = packets, .tx_flows = 1, .tail_probe = false}};
}

Bench::Bench(const Setup& setup)
    : connection(nic, own_qp, setup.is_rc, setup.profile), counters(connection.counters()), setup_(setup) {
  for (uint32_t number = 0; number < setup.tags; ++number) {
    programs.emplace_back(regions).shared_receives = &shared_receives;
    connection.add_tag(number, programs.back(), setup.source);
  }
  connection.attributes().max_reads = 16;
  if (setup.connects) connect();
}

void Bench::connect() {
  Peering peering{.peer = peer_qp, .mtu = setup_.mtu, .controller = setup_.controller};
  for (uint32_t plane = 0; plane < setup_.planes; ++plane) peering.paths.push_back(path(plane));
  connection.connect(peering, now);
}

void Bench::greet() {
  const auto bytes = wire::to_bytes({.nonce = 1,
                                     .echo = nic.next_nonce,
                                     .mtu = static_cast<uint16_t>(setup_.mtu),
                                     .is_ready = true,
                                     .orders_writes = true,
                                     .marks_last = true});
  give({{Opcode::control, 0, own_qp, peer_qp},
        wire::Control{.type = wire::ControlType::hello_reply, .payload = bytes}});
}

void Bench::prepare(Request request, uint32_t length, uint8_t number) {
  local = &regions.add(length);
  request.id = next_id_++;
  SendWork& work = tag(number).requester.prepare() = {request};
  work.list.add(local->segment());
  connection.post_send(tag(number), now);
}

Packets Bench::post(Request request, uint32_t length, uint8_t number) {
  prepare(request, length, number);
  return drain();
}

Packets Bench::write(uint32_t packets, uint8_t number) {
  return post({.operation = Operation::write}, packets * setup_.mtu, number);
}

Packets Bench::post_receive(Region& buffer, uint8_t number) {
  ReceiveWork work{.id = buffer.key};
  work.list.add(buffer.segment());
  if (setup_.source == ReceiveQueue::Source::own) {
    tag(number).responder.receives().prepare() = work;
    connection.post_receive(tag(number));
  } else {
    shared_receives.push_back(work);
    connection.offer_receive(tag(number));
  }
  return drain();
}

Region& Bench::receive(size_t size, uint8_t number) {
  Region& region = buffer(size);
  post_receive(region, number);
  return region;
}

void Bench::put(const Script& s) {
  const std::vector payload(s.size, std::byte{s.fill});
  const wire::Meth meth{{s.fsn},     {s.una}, s.tag,   s.asks,  s.resent, false,
                        s.solicited, s.posn,  {s.csn}, {s.msn}, 0,        s.timestamp};
  const wire::Data data{meth, s.reth, s.immediate, s.operand, s.compare, payload};
  const wire::Route route{path(0), s.entropy, 0, s.marked ? wire::Ecn::congestion : wire::Ecn::ect0};
  connection.receive({{s.opcode, s.flow, own_qp, s.source_qp}, data}, route, now, *this);
}

Packets Bench::give(const Script& script) {
  put(script);
  return drain();
}

Packets Bench::give(const wire::Packet& packet, uint32_t plane) {
  connection.receive(packet, {path(plane)}, now, *this);
  return drain();
}

wire::Ack Bench::answer(const Script& script) {
  Packets packets = give(script);
  std::erase_if(packets, [](const Seen& packet) { return packet.base.opcode != Opcode::ack; });
  if (packets.size() != 1) throw std::logic_error(std::to_string(packets.size()) + " acks, not one");
  return packets[0].ack;
}

Packets Bench::ack(const Reply& reply) {
  const Seen latest = reply.flow < latest_.size() ? latest_[reply.flow] : Seen{};
  wire::Ack ack{.ce_count = reply.marks,
                .tag = reply.tag,
                .cumulative = wire::Fsn{} + reply.cumulative,
                .backoff = reply.backoff,
                .cdmsn = wire::Msn{} + reply.cdmsn,
                .active_ports = reply.ports,
                .rate_hint = reply.hint,
                .timestamp = reply.rtt ? timestamp(now - *reply.rtt) : latest.data.meth.timestamp};
  int max = reply.cumulative;
  for (const auto& [list, bits] :
       {std::pair(&reply.received, &ack.received), {&reply.refused, &ack.refused}}) {
    for (const int fsn : *list) {
      bits->set(fsn - reply.cumulative - 1);
      max = std::max(max, fsn);
    }
  }
  ack.max = wire::Fsn{} + reply.max.value_or(max);
  ack.status = reply.status.value_or(ack.refused.any()    ? AckStatus::brnr
                                     : ack.received.any() ? AckStatus::out_of_order
                                                          : AckStatus::in_order);
  return give({{Opcode::ack, reply.flow, own_qp, peer_qp}, ack},
              sim::Fabric::plane_of(latest.route.path.local));
}

Packets Bench::ack_each(const Packets& packets, Duration rtt, Reply like) {
  Packets sent = wait(rtt);
  like.rtt = rtt;
  for (const Seen& packet : packets) {
    if (!is_data(packet)) continue;
    like.flow = packet.base.flow;
    like.cumulative = packet.data.meth.fsn.value;
    append(sent, ack(like));
  }
  return sent;
}

Packets Bench::wait(Duration time) {
  const Time end = now + time;
  Packets sent;
  for (Time deadline; (deadline = connection.deadline()) <= end;) {
    now = std::max(now, deadline);
    connection.expire(now);
    append(sent, drain());
  }
  now = end;
  return sent;
}

Packets Bench::drain() {
  connection.acknowledge(*this);
  while (connection.transmit(now, *this, 1000) != 0) continue;
  return std::exchange(sent_, {});
}

Unsealed Bench::reserve(const wire::Route& route, uint32_t /*qp*/, size_t size, bool /*is_tracked*/) {
  route_ = route;
  bytes_.resize(size);
  return {bytes_};
}

Ticket Bench::commit() {
  wire::Packet packet;
  if (wire::parse(bytes_, packet) != wire::Drop::none) throw std::logic_error("the QP sent no packet");
  Seen seen{.base = packet.base, .route = route_, .size = bytes_.size() + nic.protection_size};
  if (const auto* const data = std::get_if<wire::Data>(&packet.body)) seen.data = *data;
  if (const auto* const ack = std::get_if<wire::Ack>(&packet.body)) seen.ack = *ack;
  if (const auto* const cancel = std::get_if<wire::RnrCancel>(&packet.body)) seen.cancel = *cancel;
  if (const auto* const control = std::get_if<wire::Control>(&packet.body)) seen.control = *control;
  const wire::Bytes payload = std::exchange(is_data(seen) ? seen.data.payload : seen.control.payload, {});
  seen.payload.assign(payload.begin(), payload.end());
  if (is_data(seen)) {
    latest_.resize(std::max<size_t>(latest_.size(), seen.base.flow + 1));
    latest_[seen.base.flow] = seen;
  }
  sent_.push_back(std::move(seen));
  return 0;
}

std::string Bench::completed(uint8_t number) const {
  std::string text;
  for (const Completion& completion : programs[number].completions) {
    add_word(text, std::to_string(completion.id) + (completion.status == Status::success ? "" : "!"));
  }
  return text;
}

std::string Bench::windows() const {
  std::string text;
  for (uint32_t flow = 0, sum = 0; sum < window().total(); sum += window().of(flow++)) {
    add_word(text, std::to_string(window().of(flow)));
  }
  return text;
}

}  // namespace metaroce::protocol::test
