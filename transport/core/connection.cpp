#include "transport/core/connection.hpp"

#include <algorithm>
#include <utility>

namespace metaroce::core {
namespace {

using wire::AckStatus;
using wire::Opcode;

// How long a QP keeps its queues' memory after it was last used.
constexpr Duration trim_after = std::chrono::seconds(1);

void answer_echo(const wire::Base& base, wire::Control echo, wire::EchoError error, uint16_t active_ports,
                 const wire::Route& route, const Profile& profile, Output& output) {
  echo.type = wire::ControlType::echo_reply;
  echo.echo = {echo.echo.tag, error, static_cast<uint16_t>(profile.rx_flows), active_ports};
  output.send(reply_route(route, profile), base.reply(Opcode::control), echo);
}

}  // namespace

void answer_stranger(const wire::Packet& packet, const wire::Route& route, const Profile& profile,
                     Counters& counters, Output& output) {
  const auto* const control = std::get_if<wire::Control>(&packet.body);
  if (control != nullptr && control->type == wire::ControlType::echo) {
    return answer_echo(packet.base, *control, wire::EchoError::unknown_qp, 0, route, profile, output);
  }
  ++counters.drop_unknown_qp;
  if (const auto* const data = std::get_if<wire::Data>(&packet.body)) {
    ++counters.hrnr_sent;
    output.send(reply_route(route, profile), packet.base.reply(Opcode::ack),
                nak_for(data->meth, AckStatus::hrnr, profile));
  }
}

Tag& Connection::add_tag(uint8_t number, TagHost& host, ReceiveQueue::Source source) {
  return tags_.add(std::make_unique<Tag>(context_, host, number, source));
}

void Connection::connect(const Peering& peering, Time now) {
  context_.now = now;
  context_.peer = peering.peer;
  context_.mtu = peering.mtu;
  auto wiring = std::make_unique<Wiring>(context_, tags_, peering);
  if (has_sent_hrnr_) wiring->receiver.cancel_rnr(0);
  has_sent_hrnr_ = false;
  wiring_ = std::move(wiring);
  for (Tag* tag : tags_.all()) tag->start();
}

void Connection::fail(Failure failure) {
  for (Tag* tag : tags_.all()) tag->fail(failure);
}

void Connection::reset() {
  for (Tag* tag : tags_.all()) tag->reset();
  wiring_.reset();
  context_.attributes = {};
  has_sent_hrnr_ = false;
}

void Connection::set_local_ports(uint16_t ready) { wiring_->planes.set_local_ports(ready); }

void Connection::touch(Time now) {
  context_.now = now;
  trim_at_ = now + trim_after;
}

void Connection::post_send(Tag& tag, Time now) {
  touch(now);
  dialogue_.answered(now);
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

void Connection::receive(const wire::Packet& packet, const wire::Route& route, Time now, Output& output) {
  const wire::Base& base = packet.base;
  const auto* const data = std::get_if<wire::Data>(&packet.body);
  if (!is_connected()) {
    if (data != nullptr && tags_.all().front()->state() == Tag::State::error) {
      ++context_.counters.naks_sent_operational;
      return output.send(reply_route(route, context_.profile), base.reply(Opcode::ack),
                         nak_for(data->meth, AckStatus::operational_error, context_.profile));
    }
    has_sent_hrnr_ |= data != nullptr;
    return answer_stranger(packet, route, context_.profile, context_.counters, output);
  }

  touch(now);
  if (const auto* const control = std::get_if<wire::Control>(&packet.body)) {
    receive_control(base, *control, route, output);
  } else if (base.source_qp != context_.peer) {
    ++context_.counters.drop_source_qp;
  } else if (data != nullptr) {
    if (data->meth.ack_request) dialogue_.heard(now, context_.profile.ack_delay);
    const uint64_t taken = context_.counters.data_received;
    if (!wiring_->receiver.receive(base, *data, route, output)) fail(Failure::peer_invalid);
    if (wire::is_response(base.opcode) && context_.counters.data_received != taken)
      wiring_->sender.note_response();
  } else if (const auto* const ack = std::get_if<wire::Ack>(&packet.body)) {
    wiring_->sender.receive(base.flow, *ack, route.path);
  } else if (const auto* const cancel = std::get_if<wire::RnrCancel>(&packet.body)) {
    wiring_->sender.receive(*cancel);
  } else {
    wiring_->receiver.reject_undefined(base, route, output);
    fail(Failure::peer_invalid);
  }
}

void Connection::receive_control(const wire::Base& base, const wire::Control& control,
                                 const wire::Route& route, Output& output) {
  if (control.type == wire::ControlType::echo) {
    const Tag* const tag = tags_.find(control.echo.tag);
    auto error = wire::EchoError::none;
    if (base.flow >= context_.profile.rx_flows) error = wire::EchoError::flow_unsupported;
    // A tag in error is as good as none to a peer that waits for a response, once all are sent.
    if (tag == nullptr || (tag->state() != Tag::State::working && wiring_->sender.is_idle())) {
      error = wire::EchoError::unknown_tag;
    }
    answer_echo(base, control, error, wiring_->planes.active_port_set(), route, context_.profile, output);
  } else if (control.type != wire::ControlType::echo_reply) {
    ++context_.counters.drop_unknown_control;
  } else if (base.source_qp != context_.peer) {
    ++context_.counters.drop_source_qp;
  } else {
    wiring_->sender.receive_echo_reply(control, route.path);
  }
}

void Connection::hurry() {
  dialogue_ = {};
  if (is_connected()) wiring_->receiver.repeat_acks();
}

void Connection::acknowledge(Output& output) {
  if (!has_acks()) return;
  auto& [planes, sender, receiver] = *wiring_;
  const bool may_share = context_.is_rc && context_.profile.ack_delay != Duration::zero() &&
                         receiver.has_only_routine_ack() && sender.is_idle();
  // Behind a packet on the same route, the ack joins its batch.
  if (may_share && sender.can_send() && sender.transmit(output, 1) != 0) {
    receiver.acknowledge(output, &sender.latest_route());
  } else if (!may_share || context_.now >= dialogue_.expected_until()) {
    receiver.acknowledge(output);
  }
}

uint32_t Connection::transmit(Time now, Output& output, uint32_t budget) {
  context_.now = now;
  return is_connected() ? wiring_->sender.transmit(output, budget) : 0;
}

Time Connection::deadline() const {
  if (!is_connected()) return never;
  Time deadline = std::min(trim_at_, wiring_->sender.deadline());
  if (has_acks()) deadline = std::min(deadline, std::max(dialogue_.expected_until(), context_.now));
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
    for (Tag* tag : tags_.all()) {
      tag->requester.trim();
      tag->responder.trim();
    }
  }
}

}  // namespace metaroce::core
