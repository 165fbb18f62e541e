#include "transport/metaroce/receiver.hpp"

#include <algorithm>
#include <utility>

#include "transport/metaroce/one_way_delay.hpp"

namespace metaroce::protocol {
namespace {

using wire::AckStatus;
using wire::Opcode;

// In case a peer never asks.
constexpr uint8_t max_unacknowledged = 128;
// An ack may be of any length (§8.5). Beyond this, its padding costs more than a batch of its own.
constexpr size_t longest_padded_ack = 1024 + wire::max_headers;

bool is_empty_write(Opcode opcode, const wire::Data& data) {
  return (opcode == Opcode::write || opcode == Opcode::write_immediate) && data.reth.length == 0;
}

bool is_forbidden(Opcode opcode, const wire::Data& data) {
  if (opcode == Opcode::fetch_add || opcode == Opcode::compare_swap) return data.reth.address % 8 != 0;
  // Beyond the atomic response lie the reserved atomics, and reliable control.
  return opcode > Opcode::atomic_response || is_empty_write(opcode, data);
}

}  // namespace

wire::Ack nak_for(const wire::Meth& meth, AckStatus status, const Profile& profile) {
  return {.tag = meth.tag,
          .cumulative = meth.fsn,
          .max = meth.fsn,
          .status = status,
          .backoff = status == AckStatus::hrnr ? wire::backoff_code(profile.hrnr_backoff) : uint8_t{0},
          .cdmsn = meth.msn,
          .rate_hint = static_cast<uint16_t>(status == AckStatus::flow_unsupported ? profile.rx_flows : 0),
          .timestamp = meth.timestamp};
}

// The data's source port is the ack's entropy, so that a change of path holds both ways (§7.1.1).
wire::Route reply_route(const wire::Route& route, const Profile& profile) {
  return {route.path, route.entropy, static_cast<uint8_t>(profile.ack_dscp)};
}

bool Receiver::receive(const wire::Base& base, const wire::Data& data, const wire::Route& route,
                       Output& output) {
  const wire::Meth& meth = data.meth;
  const size_t index = base.flow;
  Counters& counters = context_.counters;
  if (index >= context_.profile.rx_flows) {
    send_nak(index, nak_for(meth, AckStatus::flow_unsupported, context_.profile), route, output);
    return true;
  }
  if (index >= flows_.size()) {
    due_.reserve(index + 1);
    flows_.resize(index + 1);
  }
  Flow& flow = flows_[index];
  // An ack has one CDMSN, and each tag is owed its own.
  if (flow.is_due && flow.tag != meth.tag) send_ack(index, output);
  latest_ = index;
  is_routine_ = false;
  flow.route = route;
  flow.timestamp = meth.timestamp;
  flow.arrival = OneWayDelay::stamp(context_.now);
  flow.tag = meth.tag;
  flow.has_news = true;
  if (route.ecn == wire::Ecn::congestion) {
    ++flow.ce_count;
    ++counters.ce_received;
  }

  bool is_allowed = true;
  if (const auto arrival = flow.tracker.classify(meth.fsn); arrival != RxFlow::Arrival::fresh) {
    const bool is_duplicate = arrival == RxFlow::Arrival::duplicate;
    ++(is_duplicate ? counters.drop_duplicate : counters.drop_out_of_window);
    if (is_duplicate && meth.retransmission) ++counters.spurious_resends_received;
    flow.is_due = true;
  } else {
    const Tag* const tag = tags_.find(meth.tag);
    const wire::Msn delivered = tag != nullptr ? tag->responder.cdmsn() : wire::Msn{};
    is_allowed = !is_forbidden(base.opcode, data);
    if (is_empty_write(base.opcode, data)) ++counters.drop_zero_length;

    const AckStatus status = is_allowed ? deliver(base.opcode, data) : AckStatus::invalid_request;
    if (status == AckStatus::in_order || status == AckStatus::brnr) {
      const bool was_in_order = flow.tracker.is_in_order();
      flow.tracker.record(meth, status == AckStatus::in_order);
      is_routine_ = was_in_order && flow.tracker.is_in_order() && !meth.retransmission && meth.rate_hint == 0;
      const bool ends_message = tag != nullptr && tag->responder.cdmsn() != delivered;
      flow.is_due |= meth.ack_request || ends_message || !was_in_order || !flow.tracker.is_in_order() ||
                     ++flow.unacknowledged >= max_unacknowledged;
    } else if (status != AckStatus::out_of_order && !std::exchange(flow.has_naked, true)) {
      // One for each flow in a burst is enough. What came before it is acknowledged first.
      if (flow.is_due || flow.unacknowledged != 0) send_ack(index, output);
      wire::Ack nak = nak_for(meth, status, context_.profile);
      if (tag != nullptr && !is_response(base.opcode)) nak.cdmsn = tag->responder.offender(meth.msn);
      send_nak(index, nak, route, output);
    }
  }

  if (flow.ce_count == wire::Ack::max_ce_count) send_ack(index, output);
  if (flow.is_due || flow.has_naked) enlist(index);
  return is_allowed;
}

// Returns `in_order` if the packet was taken, `out_of_order` to drop it without a word, or else a NAK.
AckStatus Receiver::deliver(Opcode opcode, const wire::Data& data) {
  Counters& counters = context_.counters;
  Tag* const tag = tags_.find(data.meth.tag);
  AckStatus status = AckStatus::in_order;
  if (is_response(opcode)) {
    // A tag in error has forgotten its requests, but the peer should not fail for sending what was asked.
    if (tag == nullptr ||
        (tag->state() != Tag::State::error && !tag->requester.take_response(opcode, data))) {
      ++counters.drop_stray_response;
      return AckStatus::out_of_order;
    }
  } else if (tag == nullptr || tag->state() == Tag::State::reset) {
    return AckStatus::brnr;  // §5.2.2
  } else if (tag->state() == Tag::State::error) {
    return tag->responder.answer_in_error(data.meth.msn);
  } else if (const uint16_t lead = tag->responder.lead_on_first(data.meth.msn);
             lead != 0 && context_.is_rc && tags_.all().size() == 1) {
    // If the two ends were given different PSNs, an ack would report as done what can never be.
    // An HRNR makes a sender whose timer picks late packets start again from its first.
    ++counters.drop_early;
    return data.meth.timeout && lead < wire::BitVector::bits ? AckStatus::hrnr : AckStatus::out_of_order;
  } else {
    status = tag->responder.receive(opcode, data);
    if (status == AckStatus::brnr) tag->has_refused = true;
  }
  if (is_response(opcode) || tag->responder.has_fault()) tag->settle();

  if (status == AckStatus::in_order) {
    ++counters.data_received;
    counters.bytes_received += data.payload.size();
    if (data.meth.retransmission) ++counters.necessary_resends_received;
  }
  return status;
}

void Receiver::enlist(size_t index) {
  if (!std::exchange(flows_[index].is_listed, true)) due_.push_back(index);
}

// §5.5.2: nothing after the base header can be trusted, so the NAK names what was expected next.
void Receiver::reject_undefined(const wire::Base& base, const wire::Route& route, Output& output) {
  const Tag& tag = *tags_.all().front();
  const wire::Meth expected{.fsn = base.flow < flows_.size() ? flows_[base.flow].tracker.next() : wire::Fsn{},
                            .tag = tag.number(),
                            .msn = tag.responder.cdmsn() + 1};
  send_nak(base.flow, nak_for(expected, AckStatus::invalid_request, context_.profile), route, output);
}

void Receiver::cancel_rnr(uint8_t tag) {
  if (std::ranges::find(cancels_, tag) == cancels_.end()) cancels_.push_back(tag);
}

void Receiver::part() { is_parting_ = std::ranges::any_of(flows_, &Flow::has_news); }

void Receiver::send_parting_acks(Output& output) {
  for (uint16_t copy = 0; copy < parting_acks; ++copy) {
    for (size_t index = 0; index < flows_.size(); ++index) {
      if (!flows_[index].has_news) continue;
      wire::Route route = reply_route(flows_[index].route, context_.profile);
      route.entropy = flows_[latest_].route.entropy + copy;
      send_ack(index, output, &route);
    }
  }
  for (Flow& flow : flows_) flow.has_news = false;
}

void Receiver::acknowledge(Output& output, const wire::Route* shared, size_t size) {
  for (const size_t index : due_) {
    Flow& flow = flows_[index];
    if (flow.is_due) send_ack(index, output, shared, size);
    flow.is_listed = flow.has_naked = false;
  }
  due_.clear();
  if (std::exchange(is_parting_, false)) send_parting_acks(output);

  for (const uint8_t number : cancels_) {
    Tag* const tag = tags_.find(number);
    const wire::RnrCancel cancel{
        .flows = static_cast<uint8_t>(std::min(context_.profile.rx_flows, 255U)),
        .tag = number,
        .posted = tag != nullptr ? tag->responder.receives().highest_posted() : wire::Csn{},
        .rate_hint = context_.nic.rate_hint};
    const wire::Route route =
        flows_.empty() ? wire::Route{planes_.path(planes_.home(0))} : flows_[latest_].route;
    send_packet(output, reply_route(route, context_.profile), context_.base(Opcode::rnr_cancel, 0), cancel);
    ++context_.counters.rnr_cancels_sent;
  }
  cancels_.clear();
}

void Receiver::send_ack(size_t index, Output& output, const wire::Route* shared, size_t size) {
  Flow& flow = flows_[index];
  const Tag* const known = tags_.find(flow.tag);
  const Tag& tag = known != nullptr ? *known : *tags_.all().front();
  wire::Ack ack{.ce_count = std::exchange(flow.ce_count, 0),
                .tag = tag.number(),
                .cdmsn = tag.responder.cdmsn(),
                .active_ports = planes_.active_port_set(),
                .rate_hint = context_.nic.rate_hint,
                .timestamp = flow.timestamp,
                .arrival = context_.agreement.has_heard_hello ? flow.arrival : 0};
  flow.tracker.describe(ack);
  flow.is_due = false;
  flow.unacknowledged = 0;

  Counters& counters = context_.counters;
  ++counters.acks_sent;
  if (ack.ce_count != 0) ++counters.acks_sent_with_ce;
  if (ack.status == AckStatus::out_of_order) ++counters.acks_sent_out_of_order;
  if (ack.status == AckStatus::brnr) {
    const Duration set = context_.profile.brnr_backoff;
    ack.backoff = wire::backoff_code(set != Duration::zero() ? set : context_.attributes.rnr_backoff);
    ++counters.brnr_sent;
  }
  const bool shares = shared != nullptr && shared->path == flow.route.path;
  send_packet(output, shares ? *shared : reply_route(flow.route, context_.profile),
              context_.base(Opcode::ack, index), ack, shares && size <= longest_padded_ack ? size : 0);
}

void Receiver::send_nak(size_t flow, wire::Ack nak, const wire::Route& route, Output& output) {
  Counters& counters = context_.counters;
  if (nak.status == AckStatus::hrnr) ++counters.hrnr_sent;
  if (nak.status == AckStatus::flow_unsupported) ++counters.naks_sent_flow;
  if (nak.status == AckStatus::invalid_request) ++counters.naks_sent_invalid;
  if (nak.status == AckStatus::access_error) ++counters.naks_sent_access;
  if (nak.status == AckStatus::operational_error) ++counters.naks_sent_operational;
  nak.active_ports = planes_.active_port_set();
  send_packet(output, reply_route(route, context_.profile), context_.base(Opcode::ack, flow), nak);
}

}  // namespace metaroce::protocol
