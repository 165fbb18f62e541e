#include "transport/metaroce/connection.hpp"

#include <algorithm>
#include <utility>

#include "transport/metaroce/strangers.hpp"

namespace metaroce::protocol {
namespace {

using wire::AckStatus;
using wire::Opcode;

// How long a QP keeps its queues' memory after it was last used.
constexpr Duration trim_after = std::chrono::seconds(1);
constexpr Duration packet_lifetime = std::chrono::seconds(1);

// Puts the ack that is owed before a packet, on its route and of its size, so that the two leave as one
// batch. The ack goes first, because a program may count on its Send completing before the reply to it
// arrives.
class AckFirst final : public Output {
 public:
  AckFirst(Receiver& receiver, Output& output) : receiver_(receiver), output_(output) {}

  Unsealed reserve(const wire::Route& route, uint32_t qp, size_t size, bool /*is_tracked*/) override {
    receiver_.acknowledge(output_, &route, size);
    return output_.reserve(route, qp, size, false);
  }
  Ticket commit() override { return output_.commit(); }

 private:
  Receiver& receiver_;
  Output& output_;
};

}  // namespace

Tag& Connection::add_tag(uint8_t number, TagHost& host, ReceiveQueue::Source source) {
  return tags_.add(std::make_unique<Tag>(context_, host, number, source));
}

void Connection::connect(const Peering& peering, Time now) {
  context_.now = now;
  context_.peer = peering.peer;
  context_.mtu = peering.mtu;
  auto wiring = std::make_unique<Wiring>(context_, tags_, peering,
                                         peering.shared != nullptr ? *peering.shared : own_peer_, lives_);
  if (has_sent_hrnr_ && context_.agreement.is_open) {
    wiring->receiver.cancel_rnr(0);
    has_sent_hrnr_ = false;
  }
  wiring_ = std::move(wiring);
  connected_at_ = started_at_ = now;
  for (Tag* tag : tags_.all()) tag->start();
}

void Connection::restart(Tag& tag, Time now) {
  if (tag.state() == Tag::State::reset) tag.restarted_at = started_at_ = now;
  tag.start();
}

void Connection::set_paused(bool paused) {
  if (std::exchange(context_.attributes.paused, paused) == paused) return;
  for (Tag* tag : tags_.all()) tag->settle();
}

void Connection::fail(Failure failure) {
  for (Tag* tag : tags_.all()) tag->fail(failure);
}

void Connection::reset() {
  for (Tag* tag : tags_.all()) tag->reset();
  wiring_.reset();
  context_.attributes = {};
  has_sent_hrnr_ = is_verdict_sought_ = false;
}

void Connection::set_local_ports(uint16_t ready) { wiring_->planes.set_local_ports(ready); }

void Connection::touch(Time now) {
  context_.now = now;
  trim_at_ = now + trim_after;
}

void Connection::post_send(Tag& tag, Time now) {
  touch(now);
  ack_delay_.answered(now);
  tag.requester.post();
  tag.settle();
}

void Connection::post_receive(Tag& tag) {
  // First, since it may throw.
  if (tag.state() != Tag::State::error) offer_receive(tag);
  tag.responder.receives().post();
  if (tag.state() == Tag::State::error) tag.settle();
}

void Connection::offer_receive(Tag& tag) {
  if (!is_connected() || !tag.has_refused) return;
  wiring_->receiver.cancel_rnr(tag.number());
  tag.has_refused = false;
}

bool Connection::receive(const Arrival& arrival, Time now, Output& output) {
  bool has_more = false;
  wire::Packet packet;
  context_.waited = arrival.waited;
  for (const wire::Bytes bytes : arrival.packets) {
    if (!read_packet(bytes, packet, context_.counters)) continue;
    const auto* const data = std::get_if<wire::Data>(&packet.body);
    has_more |= data != nullptr && data->meth.rate_hint != 0;
    receive(packet, arrival.route, now, output);
  }
  return has_more;
}

void Connection::receive(const wire::Packet& packet, const wire::Route& route, Time now, Output& output) {
  const wire::Base& base = packet.base;
  const auto* const data = std::get_if<wire::Data>(&packet.body);
  if (!is_connected()) {
    if (data != nullptr && tags_.all().front()->state() == Tag::State::error) {
      ++context_.counters.naks_sent_operational;
      return send_packet(output, reply_route(route, context_.profile), base.reply(Opcode::ack),
                         nak_for(data->meth, AckStatus::operational_error, context_.profile));
    }
    has_sent_hrnr_ |= data != nullptr;
    return answer_stranger(packet, route, context_.profile, context_.counters, output);
  }

  touch(now);
  if (const auto* const control = std::get_if<wire::Control>(&packet.body)) {
    return receive_control(base, *control, route, output);
  }
  if (!admits(packet, route, output)) return;
  // An HRNR may come from a QP that has yet to begin its life.
  const auto* const ack = std::get_if<wire::Ack>(&packet.body);
  if (ack == nullptr || ack->status != AckStatus::hrnr) wiring_->handshake.commit();
  wiring_->sender.wake();
  if (data != nullptr) {
    peer_clock_.sample(data->meth.timestamp, now);
    if (data->meth.ack_request) ack_delay_.heard(now, context_.profile.ack_delay);
    const uint64_t taken = context_.counters.data_received;
    if (!wiring_->receiver.receive(base, *data, route, output)) fail(Failure::peer_invalid);
    if (wire::is_response(base.opcode) && context_.counters.data_received != taken)
      wiring_->sender.note_response();
  } else if (ack != nullptr) {
    wiring_->sender.receive(base.flow, *ack, route.path, output);
  } else if (const auto* const cancel = std::get_if<wire::RnrCancel>(&packet.body)) {
    wiring_->sender.receive(*cancel);
  } else {
    wiring_->receiver.reject_undefined(base, route, output);
    fail(Failure::peer_invalid);
  }
}

// Whether the packet is from the peer, and from its present life.
bool Connection::admits(const wire::Packet& packet, const wire::Route& route, Output& output) {
  Handshake& handshake = wiring_->handshake;
  Counters& counters = context_.counters;
  if (packet.base.source_qp != handshake.peer_source()) {
    ++counters.drop_source_qp;
    if (may_be_life_of(context_.peer, packet.base.source_qp)) handshake.ask_for_life();
  } else if (context_.is_rc && !handshake.knows(route.path.remote)) {
    ++counters.drop_source_address;
    handshake.ask_for_addresses();
  } else if (!context_.agreement.is_open) {
    ++counters.drop_other_life;
    handshake.ask_for_life();
    if (const auto* const data = std::get_if<wire::Data>(&packet.body)) {
      has_sent_hrnr_ = true;
      send_hrnr(packet.base, *data, route, context_.profile, counters, output);
    }
  } else if (context_.now < started_at_ + packet_lifetime && is_from_before_restart(packet)) {
    ++counters.drop_other_life;
  } else {
    return true;
  }
  return false;
}

bool Connection::is_from_before_restart(const wire::Packet& packet) const {
  const Time of_qp = wiring_->handshake.has_ambiguous_packets() ? connected_at_ : Time::min();
  if (const auto* const data = std::get_if<wire::Data>(&packet.body)) {
    const Tag* const tag = tags_.find(data->meth.tag);
    const Time start = std::max(of_qp, tag != nullptr ? tag->restarted_at : Time::min());
    return context_.now - context_.waited < start ||
           peer_clock_.was_due_before(start, data->meth.timestamp, context_.now);
  }
  const auto* const ack = std::get_if<wire::Ack>(&packet.body);
  return ack != nullptr && ack->timestamp != 0 && time_of(ack->timestamp, context_.now) + Duration(1) < of_qp;
}

void Connection::receive_control(const wire::Base& base, const wire::Control& control,
                                 const wire::Route& route, Output& output) {
  auto& [planes, sender, receiver, handshake] = *wiring_;
  const bool is_echo = control.type == wire::ControlType::echo;
  const bool names_peer = base.source_qp == context_.peer;
  const auto hello = wire::hello_in(control);
  if (!hello && !control.has_echo()) {
    ++context_.counters.drop_unknown_control;
  } else if (!names_peer && (hello || !is_echo)) {
    ++context_.counters.drop_source_qp;
    if (is_echo) refuse_hello(base, *hello, reply_route(route, context_.profile), output);
  } else if (hello) {
    follow(handshake.receive(control, *hello, route, output));
  } else if (names_peer && context_.is_rc && !handshake.knows(route.path.remote)) {
    ++context_.counters.drop_source_address;
    handshake.ask_for_addresses();
  } else if (is_echo) {
    if (names_peer) sender.wake();
    answer_echo(base, control, echo_error(base, control.echo), planes.active_port_set(), route,
                context_.profile, output);
  } else if (time_of(control.timestamp, context_.now) + Duration(1) >= connected_at_) {
    sender.receive_echo_reply(control, route.path);
  }
}

wire::EchoError Connection::echo_error(const wire::Base& base, const wire::Echo& echo) const {
  // A QP that asks, unlike a ping, says how many flows it has. It must not wait for one that has left it.
  const bool is_connected_to_it = base.source_qp == context_.peer && context_.agreement.is_open;
  if (echo.flows != 0 && !is_connected_to_it) return wire::EchoError::unknown_qp;
  // A tag in error is as good as none to a peer that waits for a response, once all are sent.
  const Tag* const tag = tags_.find(echo.tag);
  if (tag == nullptr || (tag->state() != Tag::State::working && wiring_->sender.is_idle())) {
    return wire::EchoError::unknown_tag;
  }
  return base.flow >= context_.profile.rx_flows ? wire::EchoError::flow_unsupported : wire::EchoError::none;
}

bool Connection::awaits_verdict() const {
  return is_verdict_sought_ || std::ranges::any_of(tags_.all(), [](const Tag* tag) {
           return tag->requester.awaits_verdict() || tag->responder.awaits_verdict();
         });
}

void Connection::follow(Handshake::News news) {
  if (news == Handshake::News::not_ready) wiring_->sender.note_not_ready();
  if (news == Handshake::News::opened && std::exchange(has_sent_hrnr_, false))
    wiring_->receiver.cancel_rnr(0);
  for (Tag* tag : tags_.all()) tag->settle();
}

void Connection::hurry() {
  ack_delay_ = {};
  if (is_connected()) wiring_->receiver.part();
}

void Connection::acknowledge(Output& output, bool may_send) {
  if (!has_acks()) return;
  auto& [planes, sender, receiver, handshake] = *wiring_;
  const bool may_share = context_.is_rc && context_.profile.ack_delay != Duration::zero() &&
                         receiver.has_only_routine_ack() && sender.is_idle();
  if (may_share && may_send && sender.can_send()) {
    AckFirst both(receiver, output);
    sender.transmit(both, 1, true);
  }
  if (!may_share || sender.can_send() || context_.now >= ack_delay_.expected_until())
    receiver.acknowledge(output);
}

uint32_t Connection::transmit(Time now, Output& output, uint32_t budget, bool may_repair) {
  context_.now = now;
  if (!is_connected()) return 0;
  auto& [planes, sender, receiver, handshake] = *wiring_;
  if (!handshake.is_over()) {
    const Agreement::Verdict before = context_.agreement.verdict;
    const auto news =
        handshake.transmit(output, awaits_verdict(), (budget != 0 || may_repair) && sender.can_send());
    if (context_.agreement.verdict != before) follow(news);
  }
  return sender.transmit(output, budget, may_repair);
}

void Connection::serve(Time now, Output& output, Allowance allowance) {
  acknowledge(output, allowance.may_repair);
  transmit(now, output, allowance.packets, allowance.may_repair);
  if (is_connected()) wiring_->sender.note_limit(allowance.is_contended);
}

Demand Connection::demand() const {
  if (!is_connected()) return {};
  Demand demand = wiring_->sender.demand();
  demand.deadline = deadline();
  demand.holds_ack = has_acks();
  return demand;
}

Time Connection::deadline() const {
  if (!is_connected()) return never;
  Time deadline = std::min(trim_at_, wiring_->sender.deadline());
  const Handshake& handshake = wiring_->handshake;
  if (!handshake.is_over() && awaits_verdict())
    deadline = std::min(deadline, std::max(handshake.next_question(), context_.now));
  if (has_acks()) deadline = std::min(deadline, std::max(ack_delay_.expected_until(), context_.now));
  for (const Tag* tag : tags_.all()) {
    deadline = std::min({deadline, tag->requester.deadline(), tag->responder.deadline()});
  }
  return deadline;
}

void Connection::expire(Time now) {
  if (!is_connected()) return;
  context_.now = now;
  for (Tag* tag : tags_.all()) {
    tag->requester.expire();
    tag->responder.expire();
    tag->settle();
  }
  if (!wiring_->sender.expire()) {
    // §5.3.1: the oldest request of each tag takes the blame.
    for (Tag* tag : tags_.all()) {
      tag->requester.fail_oldest(Status::retry_exceeded);
      tag->settle();
    }
    fail(Failure::fatal);
  }
  if (now >= trim_at_) {
    trim_at_ = never;
    wiring_->sender.trim();
    context_.nic.reorder_pool.trim();
    for (Tag* tag : tags_.all()) {
      tag->requester.trim();
      tag->responder.trim();
    }
  }
}

}  // namespace metaroce::protocol
