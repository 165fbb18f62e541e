// What the sender makes of acks, NAKs, RNR-Cancels and echo replies.
#include <algorithm>

#include "transport/metaroce/sender.hpp"

namespace metaroce::protocol {
namespace {

using wire::AckStatus;

// For how many packets after a loss the path still counts as lossy.
constexpr uint64_t lossy_packets = 256;
constexpr Duration slowest_lasts = std::chrono::milliseconds(500);
// An ack may wait this long while a busy thread sends. The window must cover that too.
constexpr Duration usual_wait = std::chrono::microseconds(500);

// Tells the link of packets that have arrived, once for each of its buffers.
class Receipts {
 public:
  explicit Receipts(Output& output) : output_(output) {}
  ~Receipts() { add(0); }

  void add(Ticket ticket) {
    if (ticket != ticket_ && ticket_ != 0) output_.arrived(ticket_, packets_);
    packets_ = std::exchange(ticket_, ticket) == ticket ? packets_ + 1 : 1;
  }

 private:
  Output& output_;
  Ticket ticket_ = 0;
  uint32_t packets_ = 0;
};

}  // namespace

void Sender::receive(size_t index, const wire::Ack& ack, const wire::Path& path, Output& output) {
  if (index >= flows_.size()) {
    ++context_.counters.acks_bad_cumulative;
    return;
  }
  Flow& flow = flows_[index];
  observe(flow, ack);
  if (!accepts(flow, ack)) return;
  ++context_.counters.acks_received;
  planes_.heard(path);
  planes_.set_remote_ports(ack.active_ports);

  if (ack.is_cumulative()) {
    apply(index, ack, round_trip_of(ack), output);
  } else if (ack.status == AckStatus::hrnr) {
    hold(flow, ack);
  } else if (ack.status == AckStatus::flow_unsupported) {
    narrow(index, ack.rate_hint);
  } else {
    reject(flow, ack);
  }
  for (Tag* tag : tags_.all()) tag->settle();
}

// 0 if the ack does not say. Time in which this end could not run is no queue.
Duration Sender::round_trip_of(const wire::Ack& ack) const {
  if (ack.timestamp == 0) return {};
  const Duration whole = std::max(age(ack.timestamp, context_.now), Duration(1));
  return context_.waited > usual_wait && context_.waited < whole ? whole - context_.waited + usual_wait
                                                                 : whole;
}

// Even an ack that says nothing new shows how its packet fared.
void Sender::observe(Flow& flow, const wire::Ack& ack) {
  const Duration rtt = round_trip_of(ack);
  if (rtt == Duration{} || rtt > context_.profile.ack_age_floor) return;
  if (rtt >= slowest_ || context_.now >= slowest_until_) {
    slowest_ = rtt;
    slowest_until_ = context_.now + slowest_lasts;
  }
  const bool is_overtaken =
      flow.echoed != 0 && age(flow.echoed, context_.now) < age(ack.timestamp, context_.now);
  if (!is_overtaken || flow.is_untried) {
    flow.echoed = ack.timestamp;
  } else if (!flow.took_former_path(ack.timestamp, context_.now)) {
    tally(flow, &Traffic::reordered, 1);
  }
}

// The six grounds of §4.2.3.
bool Sender::accepts(const Flow& flow, const wire::Ack& ack) {
  const Profile& profile = context_.profile;
  const auto is_too_old = [&] {
    const Rtt& rtt = flow.rtt.is_known() ? flow.rtt : rtt_;
    const Duration usual = rtt.is_known() ? rtt.smoothed + rtt.deviation : profile.default_rtt;
    const Duration limit = std::min(2 * profile.rto_max, profile.max_ack_age * usual);
    // Taken literally, the limit would starve a QP whose round trip jumps. Its purpose is met as long as
    // the FSN cannot have come round.
    const Duration waited = age(ack.timestamp, context_.now);
    return ack.timestamp != 0 && waited > limit &&
           (waited > profile.ack_age_floor || flow.tracker.may_have_wrapped(ack.timestamp, context_.now));
  };

  Counters& counters = context_.counters;
  const Tag* const tag = tags_.find(ack.tag);
  if (ack.cumulative >= flow.tracker.next()) {
    ++counters.acks_bad_cumulative;
  } else if (ack.max >= flow.tracker.next() || ack.max < ack.cumulative) {
    ++counters.acks_bad_max;
  } else if (static_cast<uint16_t>(ack.max - flow.tracker.una()) >=
             flow.tracker.next() - flow.tracker.una()) {
    ++counters.acks_stale;
  } else if (ack.is_cumulative() && tag != nullptr && tag->requester.is_unsent(ack.cdmsn)) {
    ++counters.acks_bad_cdmsn;
  } else if (is_too_old()) {
    ++counters.acks_too_old;
  } else {
    return true;
  }
  return false;
}

void Sender::apply(size_t index, const wire::Ack& ack, Duration rtt, Output& output) {
  Flow& flow = flows_[index];
  const bool has_backlog = has_outbox_ready();
  uint32_t delivered = 0;
  uint32_t refused = 0;
  bool has_news_of_tag = false;
  Receipts receipts(output);
  flow.tracker.apply(
      ack,
      [&](const Sent& sent) {
        ++delivered;
        receipts.add(sent.ticket);
        if (!sent.is_response) held_since_ = never;
        Outbox* const outbox = outbox_of(sent);
        if (outbox == nullptr) return;
        outbox->acknowledged(sent.piece);
        has_news_of_tag |= !sent.is_response && sent.tag == ack.tag;
      },
      [&](const Sent& sent) {
        ++refused;
        receipts.add(sent.ticket);
        Outbox* const outbox = outbox_of(sent);
        if (outbox == nullptr) return;
        if (sent.is_response) return outbox->give_back(sent.piece);
        held_since_ = never;
        tags_.find(sent.tag)->requester.refused(
            sent.piece, wire::backoff_time(ack.backoff),
            sent.tag == ack.tag ? std::optional(ack.cdmsn) : std::nullopt);
      });
  if (has_news_of_tag) tags_.find(ack.tag)->requester.delivered(ack.cdmsn);
  context_.counters.brnr_bits_received += refused;
  context_.counters.ce_reported += ack.ce_count;
  tally(flow, &Traffic::marked, ack.ce_count);
  if (delivered + refused != 0) {
    hear_progress();
    flow.delivered_at = context_.now;
    flow.timeouts = 0;
    flow.may_probe = true;
    if (std::exchange(flow.is_untried, false) && controller_.is_present()) flow.rtt = {};
  }

  flow.signals.events.delivered += delivered;
  flow.signals.events.marked += ack.ce_count;
  if (window_.is_starting() && (has_backlog || ack.ce_count != 0)) window_.exit_fast_start();
  Feedback feedback{delivered,     ack.ce_count, flow.is_limited,   rtt,
                    rtt_.smoothed, {},           flow.signals.gain, flow.tracker.in_flight()};
  if (rtt != Duration::zero()) {
    const Duration delay = controller_.sample(flow, ack, rtt);
    if (flow.signals.delay_limit_ns != INT64_MAX)
      feedback.excess =
          delay - Duration(std::clamp(flow.signals.delay_limit_ns, INT64_MIN / 2, INT64_MAX / 2));
  }
  window_.acknowledged(index, feedback);
  const Losses losses = flow.tracker.detect_losses(ack, context_, window_.of(index));
  // A flow that leaves a slow path overtakes its own packets, which is no sign of loss or reordering.
  const bool were_left = flow.took_former_path(losses.stamp, context_.now);
  tally(flow, were_left ? &Traffic::timed_out : &Traffic::lost, losses.packets);
  count_losses(index, losses);

  if (rtt != Duration::zero()) {
    flow.rtt.sample(rtt, context_.profile.alpha_flow);
    rtt_.sample(rtt, context_.profile.alpha_qp);
    sampled_at_ = context_.now;
    context_.counters.count_round_trip(rtt);
  }
  window_.set_rate_hint(ack.rate_hint, rtt_.smoothed);
  if (!window_.is_starting() && controller_.is_due(window_, rtt_, !has_backlog && is_idle())) {
    context_.agreement.is_useful |= has_backlog;  // One of ours says when packets arrive.
    controller_.evaluate(window_, rtt_, backlog());
    adjust_pacer();
  }
  if (window_.of(index) == 0) flow.is_retired = true;
  // An ack may only bring the timer forward (§4.5.2).
  flow.expires = std::min(flow.expires, flow.sent_at + timeout(flow));
}

void Sender::count_losses(size_t index, Losses losses) {
  if (losses.packets == 0) return;
  flows_[index].signals.events.lost += losses.packets;
  flows_[index].signals.events.lost_in_runs += losses.in_runs;
  window_.lost(index, losses.packets);
  lossy_until_ = context_.counters.data_sent + lossy_packets;
}

void Sender::adjust_pacer() {
  const uint64_t asked = window_.parameters.rate_limit_bps;
  const uint64_t set = uint64_t{context_.profile.rate_limit_mbps} * 1'000'000;
  pacer_.set(asked == 0 || set == 0 ? asked + set : std::min(asked, set),
             Time(Duration(window_.parameters.pause_until_ns)));
}

// An HRNR: the peer's QP is not ready, and every tag waits (§8.5.6).
void Sender::hold(Flow& flow, const wire::Ack& hrnr) {
  ++context_.counters.hrnr_received;
  const Sent* const sent = flow.tracker.find(hrnr.cumulative);
  // A response is left to its timer, since nothing holds responses back.
  if (sent == nullptr || sent->is_response) return;
  flow.tracker.withdraw_requests();
  flow.timeouts = 0;
  held_until_ = context_.now + wire::backoff_time(hrnr.backoff);
  held_since_ = std::min(held_since_, context_.now);
  hear_progress();
}

// The peer has too few flows. What was on the others goes again under new FSNs (§8.5.6).
void Sender::narrow(size_t index, uint32_t supported) {
  ++context_.counters.naks_received_flow;
  if (index == 0) return;
  const uint32_t usable = supported != 0 && supported < index ? supported : index;
  // Only flows that the peer has itself refused are emptied: another may have delivered something.
  flows_[index].tracker.abandon_if([&](const Sent& sent) {
    if (Outbox* const outbox = outbox_of(sent)) outbox->give_back(sent.piece);
    return true;
  });
  window_.restrict(usable);
  hear_progress();
}

void Sender::reject(Flow& flow, const wire::Ack& nak) {
  const bool is_invalid = nak.status == AckStatus::invalid_request;
  const bool is_access = nak.status == AckStatus::access_error;
  Counters& counters = context_.counters;
  ++(is_invalid ? counters.naks_received_invalid
                : (is_access ? counters.naks_received_access : counters.naks_received_operational));

  const Sent* const sent = flow.tracker.find(nak.cumulative);
  if (sent == nullptr || sent->tag != nak.tag) return;
  if (outbox_of(*sent) != nullptr) {
    Tag& tag = *tags_.find(sent->tag);
    const Status status = is_invalid  ? Status::remote_invalid_request
                          : is_access ? Status::remote_access
                                      : Status::remote_operation;
    if (sent->is_response) {
      tag.fail(Failure::fatal);
    } else if (const wire::Msn msn = tag.requester.msn_of(sent->piece); msn == nak.cdmsn) {
      tag.requester.fail(sent->piece.message, status);
    } else if (context_.agreement.has_heard_hello && msn < nak.cdmsn && !tag.requester.is_unsent(nak.cdmsn)) {
      tag.requester.fail_delivered(nak.cdmsn, status);
    } else {
      return;
    }
  }
  flow.tracker.abandon(nak.cumulative);
  hear_progress();
}

// §4.10.1
void Sender::receive(const wire::RnrCancel& cancel) {
  ++context_.counters.rnr_cancels_received;
  if (is_held()) {
    progress_at_ = held_until_ = context_.now;
  } else if (Tag* const tag = tags_.find(cancel.tag)) {
    tag->requester.resume(cancel.posted);
  }
}

void Sender::receive_echo_reply(const wire::Control& reply, const wire::Path& path) {
  planes_.heard(path);
  planes_.set_remote_ports(reply.echo.active_ports);
  if (reply.echo.error == wire::EchoError::none) wake();
  Tag* const tag = tags_.find(reply.echo.tag);
  if (!is_idle() || tag == nullptr || !tag->requester.awaits_response()) return;
  if (reply.echo.error == wire::EchoError::none) {
    progress();
  } else if (reply.echo.error == wire::EchoError::unknown_tag &&
             is_after(reply.timestamp, timestamp(progress_at_))) {
    // The responder failed after it had acknowledged the request, too late for a NAK.
    tag->requester.fail_oldest(Status::remote_operation);
    tag->settle();
  }
}

}  // namespace metaroce::protocol
