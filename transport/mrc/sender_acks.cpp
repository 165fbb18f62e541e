// What the sender learns from transport ACKs, SACKs and NACKs.
#include <algorithm>
#include <bit>

#include "transport/mrc/sender.hpp"

namespace metaroce::mrc {

void Sender::heard() {
  active_at_ = context_.now;
  probes_ = 0;
  is_silent_ = false;
}

void Sender::progressed() {
  timer_from_ = progressed_at_ = context_.now;
  retries_ = 0;
  owes_retry_ = false;
}

// A NAK names the packet that has failed, and acknowledges all before it.
void Sender::receive(const Bth& bth, const Ack& ack, Output& output) {
  const int32_t offset = offset_of(bth.psn);
  if (std::cmp_greater_equal(offset, sent_.size() + (ack.kind == Ack::Kind::nak ? 1 : 0))) {
    ++context_.counters.acks_bad_cumulative;
    return;
  }
  heard();
  ++(offset < 0 ? context_.counters.acks_stale : context_.counters.acks_received);
  if (offset < 0 || ack.kind == Ack::Kind::reserved) return;
  acknowledge(ack.kind == Ack::Kind::ack ? offset + 1 : offset, output);
  if (ack.kind == Ack::Kind::rnr) return refused(rnr_timer_of(ack.code));
  // A sequence error, code 0, does not apply (table 6-11).
  if (ack.kind == Ack::Kind::ack || ack.code == 0 || sent_.empty()) return;
  Counters& counters = context_.counters;
  const bool is_invalid = ack.code == Ack::invalid_request;
  const bool is_access = ack.code == Ack::access_error;
  ++(is_invalid  ? counters.naks_received_invalid
     : is_access ? counters.naks_received_access
                 : counters.naks_received_operational);
  requester_.fail_oldest(is_invalid  ? Status::remote_invalid_request
                         : is_access ? Status::remote_access
                                     : Status::remote_operation);
}

void Sender::acknowledge(int32_t packets, Output& output) {
  if (packets == 0) return;
  const Sent& last = sent_[packets - 1];
  unsacked_ = last.state != Sent::State::arrived ? std::optional(last) : std::nullopt;
  for (; packets != 0; --packets) {
    arrived(sent_.front(), output);
    requester_.acknowledged(sent_.front().piece);
    sent_.pop();
    ++acked_;
  }
  cumulative_ = std::max(cumulative_, acked_);
  refusals_ = 0;
  refused_until_ = Time::min();
  progressed();
}

// Only a peer of ours says this. It has the packet, and finishes the message when a receive is posted.
void Sender::refused(Duration backoff) {
  constexpr uint8_t endless = 7;
  progressed();
  if (context_.now < refused_until_) return;
  ++context_.counters.brnr_bits_received;
  refused_until_ = context_.now + backoff;
  ++refusals_;
  const uint8_t retries = context_.attributes.rnr_retry;
  if (retries != endless && refusals_ > retries) requester_.fail_oldest(Status::rnr_retry_exceeded);
}

void Sender::receive(const Bth& bth, const Sack& sack, Output& output) {
  const int32_t last = offset_of(sack.cumulative);
  if (std::cmp_greater_equal(last, sent_.size())) {
    ++context_.counters.acks_bad_cumulative;
    return;
  }
  ++context_.counters.mrc_sacks_received;
  heard();
  const auto rtt = sack.answers_probe ? take_probe_reply(sack) : take_trigger(bth, sack, output);
  for (; std::cmp_less_equal(cumulative_ - acked_, last); ++cumulative_) arrived(at(cumulative_), output);
  const int32_t base = last + sack.bitmap_offset;
  for (uint64_t bits = sack.bitmap; bits != 0; bits &= bits - 1) {
    if (Sent* const sent = find(base + std::countr_zero(bits))) arrived(*sent, output);
  }
  // An old SACK shows holes that may have filled since, unseen.
  if (rtt && (sack.bitmap >> 1 != 0 || sack.answers_probe)) {
    missing(last + 1);
    for (int bit = 0; std::cmp_less(bit, std::bit_width(sack.bitmap)); ++bit) missing(base + bit);
  }

  if (rtt) {
    rtt_.sample(*rtt, context_.profile.alpha_qp);
    context_.counters.count_round_trip(*rtt);
    new_rtt_ = *rtt;
  }
  const bool obeys = context_.profile.mrc_flow_control;
  nscc_.on_ack({.bytes = std::exchange(newly_arrived_, 0),
                .rtt = rtt,
                .is_marked = sack.mark == Sack::Mark::skip_once,
                .penalty = obeys ? sack.penalty : uint8_t{0},
                .restores_window = sack.restores_window},
               bytes_in_flight_);
}

// Both return the round trip, if the SACK shows it beyond doubt (§8.4).
std::optional<Duration> Sender::take_trigger(const Bth& bth, const Sack& sack, Output& output) {
  const int32_t offset = offset_of(sack.cumulative) + sack.trigger_offset;
  Sent* const kept = find(offset);
  const std::optional<Sent> sent = kept != nullptr ? *kept
                                   : offset == -1  ? std::exchange(unsacked_, {})
                                                   : std::nullopt;
  if (!sent || sent->order == 0) return std::nullopt;
  const bool is_new = sent->state != Sent::State::arrived;
  if (kept != nullptr) arrived(*kept, output);
  // It was resent for nothing.
  if (is_new && !bth.is_resent && sent->resends == 1) note_lag(lag() + since(sent->at));
  if (!is_new || bth.is_resent != (sent->resends != 0)) return std::nullopt;
  delivered(sent->entropy, sent->order, since(sent->at));
  if (sent->order == delivered_) delivered_rtt_ = since(sent->at);
  note_lag(since(sent->at) - delivered_rtt_);
  follow_mark(sent->entropy, sack.mark);
  return sent->resends <= 1 ? std::optional(since(sent->at)) : std::nullopt;
}

std::optional<Duration> Sender::take_probe_reply(const Sack& sack) {
  const auto id = static_cast<uint16_t>(sack.trigger_offset);
  const Entropies::Index entropy = id & 0xFFF;
  if (entropy >= entropies_.size()) return std::nullopt;
  Entropies::Value& value = entropies_[entropy];
  if (value.probe_id != id || value.probed_at == never) return std::nullopt;
  const Duration rtt = since(std::exchange(value.probed_at, never));
  entropies_.restore(entropy);
  delivered(entropy, value.probe_order, rtt);
  follow_mark(entropy, sack.mark);
  return rtt;
}

// §9.3.1
void Sender::follow_mark(Entropies::Index entropy, Sack::Mark mark) {
  if (mark == Sack::Mark::always_skip) entropies_.retire(entropy);
  if (mark != Sack::Mark::skip_once) return;
  entropies_.skip(entropy);
  ++entropies_[entropy].traffic.marked;
  ++context_.counters.ce_reported;
}

void Sender::arrived(Sent& sent, Output& output) {
  if (sent.state == Sent::State::arrived) return;
  land(sent, Sent::State::arrived);
  newly_arrived_ += sent.size;
  progressed();
  if (sent.resends != 0 || sent.order == 0) return;
  if (sent.ticket != 0) output.arrived(sent.ticket, 1);
  delivered(sent.entropy, sent.order, since(sent.at));
}

void Sender::delivered(Entropies::Index entropy, uint64_t order, Duration rtt) {
  Entropies::Value& value = entropies_[entropy];
  value.delivered = std::max(value.delivered, order);
  if (order > value.weighed && rtt_.is_known()) {
    value.weighed = order_;
    entropies_.weigh(entropy, rtt, rtt_.smoothed);
  }
  value.rtt = rtt;
  if (order > delivered_) {
    delivered_ = order;
    proven_ = entropy;
  }
}

void Sender::note_lag(Duration lag) {
  if (lag <= this->lag()) return;
  lag_ = std::min(lag, context_.profile.rto_max);
  lag_at_ = context_.now;
}

// It halves in 64 round trips.
Duration Sender::lag() const {
  return lag_ / (1 + (context_.now - lag_at_) / (64 * (rtt_.smoothed + context_.profile.delay_target)));
}

// Paths overtake each other, but one path keeps its order. So a hole is a loss once a later packet has come
// the same way. That finds each packet at most once (§7.4.5).
void Sender::missing(int32_t offset) {
  const Sent* const sent = find(offset);
  if (sent == nullptr || sent->state != Sent::State::in_flight || sent->resends != 0) return;
  if (context_.profile.sack_mode != SackMode::immediate || entropies_[sent->entropy].delivered < sent->order)
    return;
  take_for_lost(acked_ + offset);
  nscc_.on_loss(sent->size);
  entropies_.skip(sent->entropy);
  ++entropies_[sent->entropy].traffic.lost;
  ++context_.counters.resent_by_sack;
}

// Table 7-3.
void Sender::receive(const Bth& bth, const Nack& nack) {
  using enum Nack::Reason;
  const int32_t offset = offset_of(nack.psn);
  Sent* const sent = find(offset);
  const bool is_trim = nack.reason == trimmed || nack.reason == trimmed_last_hop;
  if (!is_trim && nack.reason != no_bitmap && nack.reason != no_buffer && nack.reason != no_resource &&
      nack.reason != out_of_window && nack.reason != unexpected_event) {
    ++context_.counters.drop_malformed;
    return;
  }
  ++context_.counters.mrc_nacks_received;
  if (sent == nullptr) return;
  if (nack.reason == unexpected_event) return requester_.fail_oldest(Status::remote_operation);
  heard();
  if (sent->state != Sent::State::in_flight || bth.is_resent != (sent->resends != 0)) return;

  if (!rtt_.is_known() && sent->resends == 0) rtt_.sample(since(sent->at), context_.profile.alpha_qp);
  take_for_lost(acked_ + offset);
  is_trim ? nscc_.on_trim(sent->size, bytes_in_flight_) : nscc_.on_loss(sent->size);
  if (nack.reason == trimmed) entropies_.skip(sent->entropy);
  count_nack(*sent);
}

// A NACK can come back at once, long before the queue or the buffer has room again, so repeated ones bring a
// pause. They use up the retries (§7.4.4), but between two ends of ours only time does.
void Sender::count_nack(Sent& sent) {
  const bool is_ours = context_.terms.peer == Terms::Peer::ours;
  sent.nacks = progressed_at_ > sent.at ? 1 : std::min(sent.nacks + 1, UINT8_MAX);
  if (!is_ours) timer_from_ = context_.now;
  if (!is_ours && has_spent(sent.nacks - 1U)) return requester_.fail_oldest(Status::retry_exceeded);
  if (sent.nacks == 1) return;
  const Duration pause =
      std::max(rtt_.smoothed, since(sent.at)) * (1 << std::min<int>(sent.nacks, is_ours ? 3 : 12)) / 8;
  paused_until_ = std::max(paused_until_, context_.now + std::min(pause, ack_timeout() / 2));
}

void Sender::take_for_lost(Number number) {
  lost_.push(number);
  land(at(number), Sent::State::lost);
}

void Sender::land(Sent& sent, Sent::State state) {
  if (std::exchange(sent.state, state) != Sent::State::in_flight) return;
  bytes_in_flight_ -= sent.size;
  --packets_in_flight_;
  entropies_.count_in_flight(sent.entropy, -1);
}

}  // namespace metaroce::mrc
