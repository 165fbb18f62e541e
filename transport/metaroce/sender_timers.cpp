// What the sender makes of silence: tail probes, timeouts, new paths, and giving up.
#include <algorithm>

#include "transport/metaroce/sender.hpp"

namespace metaroce::protocol {
namespace {

constexpr uint32_t max_doublings = 10;
constexpr Duration longest_keep_alive = std::chrono::milliseconds(250);
constexpr Duration dormant_keep_alive = std::chrono::seconds(1);

}  // namespace

bool Sender::awaits_response() const {
  return std::ranges::any_of(tags_.all(), [](Tag* tag) { return tag->requester.awaits_response(); });
}

bool Sender::has_requests() const {
  return std::ranges::any_of(tags_.all(), [](Tag* tag) { return !tag->requester.is_idle(); });
}

void Sender::progress() { progress_at_ = std::max(context_.now, held_until_); }

void Sender::hear_progress() {
  progress();
  peer_.answered_at = context_.now;
  is_retrying_ = false;
}

void Sender::note_not_ready() {
  if (wait_ != Wait::for_verdict) return;
  held_since_ = std::min(held_since_, context_.now);
  progress();
}

// Work that cannot start must still end in time. But a wait for other QPs is no fault of the peer, as long as
// it answers those.
void Sender::note_waiting() {
  if (wait_ == Wait::for_turn) progress_at_ = std::max(progress_at_, peer_.answered_at);
  const auto awaits_verdict = [](Tag* tag) { return tag->requester.awaits_verdict(); };
  Wait wait = Wait::none;
  if (in_flight() == 0 && (!is_retrying_ || is_idle())) {
    if (can_send()) {
      wait = Wait::for_turn;
    } else if (!context_.agreement.is_ours() && std::ranges::any_of(tags_.all(), awaits_verdict)) {
      wait = Wait::for_verdict;
    }
  }
  if (wait != Wait::none && wait != wait_ && is_idle() && !awaits_response()) {
    progress();
    held_since_ = never;
  }
  wait_ = wait;
}

// While this end could not run, the peer had no chance to answer.
void Sender::excuse_lateness() {
  const Time due = deadline();
  if (due >= context_.now) return;
  const Duration late = context_.now - due;
  if (held_since_ != never) held_since_ = std::min(held_since_ + late, context_.now);
  progress_at_ += late;
  if (late > patience() || progress_at_ > context_.now) progress();
}

void Sender::resume() {
  is_dormant_ = false;
  progress();
  for (Flow& flow : flows_) {
    flow.timeouts = 0;
    flow.expires = context_.now + timeout(flow);
  }
}

// The QP's timeout (§10.4); 0 if it has none.
Duration Sender::patience() const {
  const Profile& profile = context_.profile;
  const Duration timeout =
      profile.qp_timeout != Duration::zero() ? profile.qp_timeout : context_.attributes.timeout;
  return timeout != Duration::zero() ? std::max(timeout, profile.qp_timeout_min) : timeout;
}

Time Sender::give_up_at() const {
  const Time no_progress = end_of(patience() * (context_.attributes.retry_count + 1), progress_at_);
  return std::min(no_progress,
                  held_since_ != never ? end_of(context_.profile.hrnr_limit, held_since_) : never);
}

// With its request acknowledged, a read has nothing left to time out. An echo tells a busy peer from a dead
// one.
Time Sender::keep_alive_at() const {
  const Duration whole = patience() * (context_.attributes.retry_count + 1);
  const Duration interval =
      whole != Duration::zero() ? std::min(whole / 8, longest_keep_alive) : longest_keep_alive;
  return std::max(progress_at_, checked_at_) + interval;
}

Duration Sender::timeout(const Flow& flow) const {
  const Profile& profile = context_.profile;
  Duration timeout =
      std::clamp(3 * profile.default_rtt, std::min(profile.rto_min, profile.rto_max), profile.rto_max);
  if (rtt_.is_known()) {
    timeout = flow.rtt.timeout(profile);
    // A new path may be the longest of all, but the jitter of the last one says nothing about it.
    if (flow.is_untried && controller_.is_present()) {
      const Duration longest = std::max(slowest_, flow.rtt.smoothed) * 5 / 4;
      timeout = flow.timeouts == 0 ? longest : std::min(timeout, longest);
    }
    // A flow that is seldom used learns late of a queue that the whole QP has seen.
    timeout = std::max(timeout, rtt_.timeout(profile));
  } else if (patience() != Duration::zero()) {
    timeout = std::min(timeout, patience());
  }
  const uint32_t doublings = flow.timeouts - std::min(flow.timeouts, profile.rto_linear_retries);
  timeout =
      std::min(std::max(profile.rto_max, timeout), timeout * (1U << std::min(doublings, max_doublings)));
  if (flow.timeouts == 0 || !controller_.is_present()) return timeout;
  // Senders that lost their packets together must not all try again together.
  const uint64_t chance = (context_.nic.next_nonce + flow.entropy) * 0x9E3779B97F4A7C15 >> 54;
  return timeout + timeout * chance / 2048;
}

// §4.7: with nothing more to send, no later packet will show that the last one was lost.
Time Sender::probe_at(const Flow& flow) const {
  const Profile& profile = context_.profile;
  if (!profile.tail_probe || !flow.may_probe || !rtt_.is_known() || has_outbox_ready()) return never;
  return flow.sent_at + std::max(flow.rtt.tail_probe(profile), rtt_.tail_probe(profile));
}

Time Sender::deadline() const {
  if (is_dormant_) return checked_at_ + dormant_keep_alive;
  Time deadline = is_held() ? held_until_ : never;
  const bool has_backlog = has_outbox_ready();
  for (size_t i = 0, left = in_flight(); left != 0; ++i) {
    const Flow& flow = flows_[i];
    if (flow.tracker.in_flight() == 0) continue;
    left -= flow.tracker.in_flight();
    deadline = std::min({deadline, flow.expires, has_backlog ? never : probe_at(flow)});
  }
  if ((has_backlog || unsettled_.lost != 0) && pacer_.ready_at() > context_.now)
    deadline = std::min(deadline, pacer_.ready_at());
  if (!is_idle()) return std::min({deadline, give_up_at(), planes_.probe_at()});
  if (awaits_response()) return std::min({deadline, give_up_at(), keep_alive_at()});
  return wait_ != Wait::none ? std::min(deadline, give_up_at()) : deadline;
}

bool Sender::expire() {
  const Time now = context_.now;
  abandon_unwanted();
  const bool is_busy = !is_idle();
  if (is_dormant_ && (is_busy || has_outbox_ready())) {
    if (now >= deadline()) ask_for_echoes();
    return true;
  }
  is_dormant_ = false;
  note_waiting();
  if (!is_busy && !awaits_response() && wait_ == Wait::none) {
    held_since_ = never;
    return true;
  }
  excuse_lateness();
  if (now >= give_up_at()) {
    if (!context_.is_rc || has_requests()) return false;
    // RC leaves giving up to the requester, which may only be stopped. So the responses wait until it is
    // heard.
    is_dormant_ = is_retrying_ = true;
    checked_at_ = now;
    return true;
  }
  for (size_t i = 0; i < flows_.size(); ++i) {
    Flow& flow = flows_[i];
    if (flow.tracker.in_flight() == 0) continue;
    if (now >= flow.expires) {
      time_out(i);
    } else if (now >= probe_at(flow)) {
      flow.may_probe = false;
      flow.tracker.probe_tail(now);
    }
  }
  if (is_busy) {
    echoes_due_ |= planes_.take_probes();
  } else if (awaits_response() && now >= keep_alive_at()) {
    ask_for_echoes();
  }
  return true;
}

void Sender::ask_for_echoes() {
  checked_at_ = context_.now;
  echoes_due_ = (1U << planes_.size()) - 1;
}

void Sender::abandon_unwanted() {
  for (Flow& flow : flows_)
    flow.tracker.abandon_if([&](const Sent& sent) { return outbox_of(sent) == nullptr; });
}

// With one of four paths dead, a new source port fails nearly half the time, one way or the other. So from
// the third on, every second try borrows that of a flow which has got through since this one last did.
uint16_t Sender::next_entropy(const Flow& flow) {
  const Flow* proven = &flow;
  for (const Flow& other : flows_) {
    const bool works = other.plane == flow.plane && !other.is_untried && other.timeouts == 0;
    if (works && other.entropy != flow.entropy && other.delivered_at > proven->delivered_at) proven = &other;
  }
  const uint32_t tries = flow.timeouts / (context_.profile.entropy_retries + 1);
  const bool borrows = proven != &flow && tries >= 3 && tries % 2 != 0;
  return borrows ? proven->entropy : context_.nic.next_entropy++;
}

// §4.8: first another source port, then another plane.
void Sender::time_out(size_t index) {
  const Profile& profile = context_.profile;
  Flow& flow = flows_[index];
  flow.may_probe = false;
  const uint32_t marked = flow.tracker.time_out(profile, context_.now);
  // A flow that got no HRNR while others did has still timed out, and its path may be dead.
  if (is_held()) flow.tracker.withdraw_requests();
  flow.expires = context_.now + timeout(flow);
  if (marked == 0) return;

  ++context_.counters.timeouts;
  is_retrying_ |= progress_at_ <= flow.sent_at;
  flow.signals.events.timed_out += marked;
  tally(flow, &Traffic::timed_out, marked);
  count_losses(index, {.packets = marked});
  planes_.count_timeout(flow.plane, flow.sent_at);
  const uint32_t tries = profile.entropy_retries + 1;
  if (++flow.timeouts % tries != 0) return;
  flow.change_path(flow.plane, next_entropy(flow));
  ++context_.counters.entropy_changes;

  if (flow.timeouts / tries <= profile.port_migration_limit) return;
  planes_.suspect(flow.plane, flow.sent_at);
  const size_t plane = planes_.fail_over(flow.plane);
  if (plane != flow.plane) ++context_.counters.plane_changes;
  flow.change_path(plane, flow.entropy);
}

}  // namespace metaroce::protocol
