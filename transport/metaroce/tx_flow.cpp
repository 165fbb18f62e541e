#include "transport/metaroce/tx_flow.hpp"

#include <algorithm>

namespace metaroce::protocol {
namespace {

using State = Sent::State;

// One less than the receiver's window: if all of these are refused, the next must still get in to
// carry the UNA that frees them.
constexpr int max_span = wire::BitVector::bits - 1;
constexpr uint32_t loss_run = 3;

}  // namespace

uint32_t TxFlow::room() const {
  // Only a timeout may resend a packet twice, and every transmission puts that off.
  if (resend_is_lost_) return 0;
  return std::max(max_span - (next() - peer_next_), sent_.empty() ? 1 : 0);
}

void TxFlow::add(const Sent& sent, Time now) {
  sent_.push() = sent;
  ++in_flight_;
  ++totals_->in_flight;
  if (next().value % 0x4000 == 0) laps_ = {laps_[1], now};
}

const Sent* TxFlow::find(wire::Fsn fsn) const {
  const auto index = static_cast<uint32_t>(fsn - una_);
  return index < sent_.size() && sent_[index].state != State::settled ? &sent_[index] : nullptr;
}

void TxFlow::set_state(Sent& sent, State state) {
  const int in_flight = int{state == State::in_flight} - int{sent.state == State::in_flight};
  const int lost = int{state == State::lost} - int{sent.state == State::lost};
  in_flight_ += in_flight;
  lost_ += lost;
  totals_->in_flight += in_flight;
  totals_->lost += lost;
  sent.state = state;
}

bool TxFlow::mark_lost(uint32_t index, Resend cause) {
  if (sent_[index].state != State::in_flight) return false;
  set_state(sent_[index], State::lost);
  sent_[index].cause = cause;
  return true;
}

void TxFlow::drop_settled() {
  for (; !sent_.empty() && sent_.front().state == State::settled; ++una_) {
    sent_.pop();
    cursor_ -= cursor_ == 0 ? 0 : 1;
    resend_is_lost_ = false;
  }
  if (sent_.empty()) timed_out_at_ = probed_at_ = std::nullopt;
}

Losses TxFlow::detect_losses(const wire::Ack& ack, const Context& context, uint32_t window) {
  const Profile& profile = context.profile;
  Losses losses;
  if (sent_.empty()) return losses;
  const auto lose_next = [&](Resend cause) {
    if (!mark_lost(cursor_, cause)) return false;
    ++losses.packets;
    losses.stamp = sent_[cursor_].stamp;
    return true;
  };
  if (cursor_ != 0 && sent_.front().state == State::in_flight &&
      is_after(ack.timestamp, sent_.front().stamp)) {
    // To the letter of §6.1.1 a hole stalls nothing, so a DRIVER QP goes on until its FSNs run out.
    resend_is_lost_ = context.is_rc && profile.sack_mode == SackMode::immediate;
  }

  // A tail probe that gets through counts as a timeout, or resends that are lost would each need one of their
  // own.
  if (probed_at_ && !is_after(*probed_at_, ack.timestamp)) {
    timed_out_at_ = std::exchange(probed_at_, std::nullopt);
    cursor_ = 0;
  }
  // An ack for something sent since the timeout shows that the timeout was no false alarm.
  if (timed_out_at_ && !is_after(*timed_out_at_, ack.timestamp)) {
    for (; cursor_ < sent_.size(); ++cursor_) {
      if (sent_[cursor_].state == State::in_flight && !is_after(*timed_out_at_, sent_[cursor_].stamp)) break;
      lose_next(Resend::timeout);
    }
    if (losses.packets >= loss_run) losses.in_runs = losses.packets;
    timed_out_at_.reset();
  }

  if (profile.sack_mode == SackMode::off) return losses;
  const int tolerance =
      profile.sack_mode == SackMode::delayed ? static_cast<int>(profile.sack_tolerance * window) : 0;
  // Beyond the vector, an ack says nothing of the packets before its max FSN.
  const int limit = std::min(ack.max - una_ - tolerance, ack.cumulative + 1 + wire::BitVector::bits - una_);
  for (uint32_t run = 0; static_cast<int>(cursor_) < limit; ++cursor_) {
    run = lose_next(Resend::sack) ? run + 1 : 0;
    if (run >= loss_run) losses.in_runs += run == loss_run ? run : 1;
  }
  return losses;
}

uint32_t TxFlow::time_out(const Profile& profile, Time now) {
  timed_out_at_ = timestamp(now);
  resend_is_lost_ = false;
  const uint32_t burst = profile.rto_burst == 0 ? sent_.size() : profile.rto_burst;
  const bool from_last = profile.rto_resend == RtoResend::last;
  uint32_t marked = 0;
  uint32_t i = 0;
  for (; i < sent_.size() && marked < burst; ++i) {
    if (mark_lost(from_last ? sent_.size() - 1 - i : i, Resend::timeout)) ++marked;
  }
  cursor_ = from_last ? 0 : i;
  return marked;
}

void TxFlow::probe_tail(Time now) {
  probed_at_ = timestamp(now);
  uint32_t i = sent_.size();
  while (i != 0 && !mark_lost(i - 1, Resend::probe)) --i;
}

void TxFlow::withdraw_requests() {
  for (uint32_t i = 0; i < sent_.size(); ++i) {
    if (!sent_[i].is_response) mark_lost(i, Resend::hrnr);
  }
  cursor_ = 0;
  resend_is_lost_ = false;
}

std::optional<wire::Fsn> TxFlow::next_lost(bool responses_only) const {
  for (uint32_t i = 0; lost_ != 0 && i < sent_.size(); ++i) {
    if (sent_[i].state == State::lost && (sent_[i].is_response || !responses_only)) return una_ + i;
  }
  return std::nullopt;
}

void TxFlow::resent(wire::Fsn fsn, Time now) {
  Sent& sent = sent_[fsn - una_];
  set_state(sent, State::in_flight);
  sent.stamp = timestamp(now);
  sent.ticket = 0;
}

void TxFlow::abandon(wire::Fsn fsn) {
  set_state(sent_[fsn - una_], State::settled);
  drop_settled();
}

}  // namespace metaroce::protocol
