#include "transport/mrc/connection.hpp"

#include <algorithm>

namespace metaroce::mrc {
namespace {

// How long a QP keeps its queues' memory after it was last used.
constexpr Duration trim_after = std::chrono::seconds(1);

// §7.3. These belong to no QP, though one may have their number. False: the packet is of another kind.
bool answer_endpoint(const Packet& packet, const wire::Route& route, const Profile& profile,
                     Counters& counters, Output& output) {
  if (packet.bth.opcode != Opcode::endpoint_request && packet.bth.opcode != Opcode::endpoint_response)
    return false;
  const auto* const request = std::get_if<EndpointRequest>(&packet.body);
  if (request == nullptr) {
    ++counters.drop_stray_response;
  } else if (packet.bth.qp != endpoint_qp || request->operation > 1) {
    ++counters.drop_malformed;
  } else {
    ++counters.mrc_probes_received;
    send(output, {route.path, route.entropy, static_cast<uint8_t>(profile.ack_dscp), wire::Ecn::not_capable},
         {.qp = endpoint_qp, .psn = {packet.bth.psn.value & UINT16_MAX}},
         EndpointResponse{request->operation, request->timestamp.value_or(0)});
  }
  return true;
}

}  // namespace

void answer_strangers(const Arrival& arrival, const Profile& profile, Counters& counters, Output& output) {
  Packet packet;
  for (const wire::Bytes bytes : arrival.packets) {
    if (parse(bytes, packet, counters) && !answer_endpoint(packet, arrival.route, profile, counters, output))
      ++counters.drop_unknown_qp;
  }
}

void Connection::touch(Time now) {
  context_.now = now;
  trim_at_ = now + trim_after;
}

void Connection::post(Time now) {
  touch(now);
  if (requester_.is_idle()) sender_.restart_timer();
  requester_.post();
  settle();
}

void Connection::fail(Failure failure) {
  if (!failure_) failure_ = failure;
  responder_.stop();
  requester_.flush();
}

void Connection::give_up() {
  requester_.fail_oldest(Status::retry_exceeded);
  settle();
}

void Connection::settle() {
  if (const auto failure = failure_                  ? failure_
                           : requester_.has_failed() ? Failure::work
                                                     : responder_.failure())
    fail(*failure);
}

bool Connection::receive(const Arrival& arrival, Time now, Output& output) {
  touch(now);
  context_.waited = std::max(arrival.waited, {});
  const wire::Route& route = arrival.route;
  const bool is_last_hop = route.dscp == context_.trimming.last_hop_dscp;
  const bool is_trimmed = is_last_hop || route.dscp == context_.trimming.dscp;
  const bool is_from_peer = context_.owner.admits(route.path.remote);
  Packet packet;
  for (const wire::Bytes bytes : arrival.packets) {
    if (!(is_trimmed ? parse_trimmed : parse)(bytes, packet, context_.counters) ||
        answer_endpoint(packet, route, context_.profile, context_.counters, output) ||
        !admits(packet.bth, is_from_peer)) {
      continue;
    }
    if (is_trimmed) {
      responder_.receive_trimmed(packet.bth, std::get<Write>(packet.body), is_last_hop, route, output);
    } else {
      receive(packet, bytes.size(), route, output);
    }
  }
  responder_.send_due_sack(output);
  return false;
}

// Whether the packet is from the peer, and from its present life. A P_Key's top bit is no part of it.
bool Connection::admits(const Bth& bth, bool is_from_peer) {
  if (!is_from_peer) {
    ++context_.counters.drop_source_address;
    return false;
  }
  if (!context_.terms.is_open || (bth.pkey | 0x8000) != context_.terms.pkey) {
    ++context_.counters.drop_other_life;
    context_.owner.doubt_life();
    return false;
  }
  return has_heard_peer_ = true;
}

void Connection::receive(const Packet& packet, size_t size, const wire::Route& route, Output& output) {
  const auto& [bth, body] = packet;
  if (const auto* const write = std::get_if<Write>(&body)) {
    responder_.receive(bth, *write, size, route, output);
  } else if (std::holds_alternative<Unsupported>(body)) {
    responder_.receive(bth, {}, size, route, output);
  } else if (const auto* const probe = std::get_if<Probe>(&body)) {
    responder_.receive(bth, *probe, route, output);
  } else if (failure_) {
    ++context_.counters.acks_stale;
  } else if (const auto* const sack = std::get_if<Sack>(&body)) {
    sender_.receive(bth, *sack, output);
  } else if (const auto* const ack = std::get_if<Ack>(&body)) {
    sender_.receive(bth, *ack, output);
  } else if (const auto* const nack = std::get_if<Nack>(&body)) {
    sender_.receive(bth, *nack);
  }
  settle();
}

void Connection::serve(Time now, Output& output, Allowance allowance) {
  context_.now = now;
  responder_.serve(output);
  settle();
  if (!failure_) sender_.transmit(output, allowance);
  settle();
}

Demand Connection::demand() const {
  if (failure_) return {};
  Demand demand = sender_.demand();
  demand.deadline = std::min({demand.deadline, requester_.deadline(), responder_.deadline(), trim_at_});
  return demand;
}

void Connection::expire(Time now) {
  if (failure_) return;
  context_.now = now;
  sender_.expire();
  if (now >= requester_.deadline()) requester_.fail_oldest(Status::work_timeout);
  settle();
  if (now < trim_at_) return;
  trim_at_ = never;
  requester_.trim();
  sender_.trim();
  responder_.trim();
  context_.nic.reorder_pool.trim();
}

}  // namespace metaroce::mrc
