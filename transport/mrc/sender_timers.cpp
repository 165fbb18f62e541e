// The sender's three timers. A packet that later ones have overtaken for too long is lost. A short silence
// brings probes, whose answers overtake what is lost. The local ACK timeout (§7.4.1) resends, and gives up.
#include <algorithm>

#include "transport/mrc/sender.hpp"

namespace metaroce::mrc {
namespace {

constexpr uint32_t endless_backoffs = 25;
constexpr Duration longest_timeout(int64_t{1024} << 24);  // Table 7-1.

}  // namespace

// Drops from the front of each queue what is no longer so.
void Sender::tidy() {
  const auto is = [&](Number number, Sent::State state) {
    return number >= acked_ && at(number).state == state && requester_.holds(at(number).piece);
  };
  while (!lost_.empty() && !is(lost_.top(), Sent::State::lost)) lost_.pop();
  while (!resent_.empty() && (!is(resent_.front().number, Sent::State::in_flight) ||
                              at(resent_.front().number).order != resent_.front().order)) {
    resent_.pop();
  }
  oldest_ = std::max(oldest_, cumulative_);
  while (oldest_ != end() && (!is(oldest_, Sent::State::in_flight) || at(oldest_).resends != 0)) ++oldest_;
}

Duration Sender::rto() const {
  return rtt_.is_known() ? rtt_.timeout(context_.profile) : context_.profile.default_rtt;
}

// For the same attribute it is a quarter of RC's.
Duration Sender::ack_timeout() const {
  const Profile& profile = context_.profile;
  const Duration asked =
      profile.qp_timeout != Duration::zero() ? profile.qp_timeout : context_.attributes.timeout;
  return std::max(std::max(asked, profile.qp_timeout_min) / 4, rtt_.is_known() ? rto() : Duration{});
}

bool Sender::has_spent(uint32_t retries) const {
  const Profile& profile = context_.profile;
  const bool has_limit =
      profile.qp_timeout != Duration::zero() || context_.attributes.timeout != Duration::zero();
  return has_limit && profile.mrc_backoffs != endless_backoffs &&
         retries >= context_.attributes.retry_count + profile.mrc_backoffs;
}

// §7.4.5 leaves a second loss to the local ACK timeout, which programs set as high as a second. Between two
// ends of ours it need not wait so long.
Time Sender::loss_deadline(Number number) const {
  if (number < acked_ || number >= end() || at(number).order >= delivered_) return never;
  const Sent& sent = at(number);
  const bool is_early = context_.profile.sack_mode != SackMode::off &&
                        (sent.resends == 0 || context_.terms.peer == Terms::Peer::ours);
  const Duration wait =
      std::max(rto(), delivered_rtt_ + lag() * 3 / 2) * (1 << std::min(sent.resends / 2, 10));
  return sent.at + (is_early ? wait : ack_timeout());
}

Time Sender::loss_deadline() const {
  return std::min(loss_deadline(oldest_), resent_.empty() ? never : loss_deadline(resent_.front().number));
}

Time Sender::probe_deadline() const {
  const Profile& profile = context_.profile;
  if (!profile.tail_probe && refusals_ == 0) return never;
  const Duration wait = rtt_.is_known() ? rtt_.tail_probe(profile) : profile.default_rtt;
  const Duration backed_off =
      std::min(wait * (1 << (std::clamp(probes_, 2U, 18U) - 2)), std::max(wait, profile.rto_max));
  return std::max(active_at_ + backed_off, refused_until_);
}

Time Sender::timeout_deadline() const {
  const uint32_t linear = context_.attributes.retry_count;
  const uint32_t doublings = std::min(retries_ - std::min(retries_, linear), endless_backoffs);
  const Duration first = ack_timeout();
  const Duration wait =
      first >= longest_timeout ? first : std::min(first * (1 << doublings), longest_timeout);
  return std::max(timer_from_, refused_until_) + wait;
}

Time Sender::deadline() const {
  if (sent_.empty()) {
    // One of ours that never becomes ready is given up. The way to any other opens within a second.
    const bool waits =
        !context_.terms.is_open && requester_.ready() && context_.terms.peer == Terms::Peer::ours;
    return waits ? timeout_deadline() : paused_until_ != Time::min() ? paused_until_ : never;
  }
  return std::min({loss_deadline(), probe_deadline(), timeout_deadline(), entropies_.probe_at(),
                   paused_until_ != Time::min() ? paused_until_ : never});
}

// Answers may wait unread for all but the first deadline, so only that one is acted on.
void Sender::expire() {
  tidy();
  const Time due = deadline();
  if (due > context_.now) return;
  if (sent_.empty()) {
    if (!context_.terms.is_open) time_out();
    return;
  }
  for (; loss_deadline() <= due; tidy())
    presume_lost(loss_deadline(oldest_) <= due ? oldest_ : resent_.front().number);
  if (timeout_deadline() <= due) time_out();
  if (probe_deadline() <= due) {
    owes_probes_ = true;
    active_at_ = context_.now;
    ++probes_;
  }
}

void Sender::presume_lost(Number number) {
  const Sent& sent = at(number);
  take_for_lost(number);
  nscc_.on_loss(sent.size);
  Entropies::Value& value = entropies_[sent.entropy];
  if (value.delivered < sent.order) entropies_.retire(sent.entropy);
  ++value.traffic.timed_out;
  ++context_.counters.resent_by_sack;
}

// A silent peer may only be stalled. So one packet is resent, and its answer shows what else is lost.
void Sender::time_out() {
  if (has_spent(retries_)) return requester_.fail_oldest(Status::retry_exceeded);
  ++retries_;
  timer_from_ = context_.now;
  if (sent_.empty()) return;
  ++context_.counters.timeouts;
  ++context_.counters.resent_by_timeout;
  is_silent_ = owes_retry_ = true;
  owes_probes_ |= context_.terms.peer == Terms::Peer::ours;
}

}  // namespace metaroce::mrc
