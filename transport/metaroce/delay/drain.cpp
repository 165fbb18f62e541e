// Drains, which tell the length of a path from a queue on it, and our own queue from that of other traffic.
#include <bit>
#include <utility>

#include "transport/metaroce/delay/round.hpp"

namespace metaroce::protocol::delay {

// The end of a deep drain shows what other traffic keeps queued.
void Round::measure_others() {
  const auto rtt = static_cast<float>(qp_.min_rtt_ns), tolerance = static_cast<float>(this->tolerance());
  if (qp_.previous_ns == 0 || rtt < state_.least_rtt - tolerance) {
    state_.least_rtt = rtt;
    state_.is_at_least_rtt = true;
    state_.has_returned = false;
  } else if (rtt < state_.least_rtt + tolerance) {
    state_.has_returned |= !std::exchange(state_.is_at_least_rtt, true);
  } else if (rtt > state_.least_rtt + 3 * tolerance) {
    state_.is_at_least_rtt = false;
  }

  if (!ignores_pauses()) {
    state_.others_queue = std::min(state_.others_queue, rtt);
  } else if (state_.drain == Drain::deep && qp_.previous_ns < state_.eased_until) {
    state_.others_queue = rtt;
  }
}

// All who send to one host drain together, by its clock, so that each sees its paths with no queue.
void Round::consider_drain() {
  const bool has_jumped = least_queue_ > 4 * (state_.usual_queue + target());
  const uint64_t spans = has_jumped ? 1 : state_.fraction != 0 ? 2 : 4;
  const uint64_t period =
      std::clamp(std::bit_ceil(spans * static_cast<uint64_t>(drain_span())), least_period, most_period);
  const uint64_t arrival = qp_.peer_now_ns + (least_base_ != unknown ? least_base_ : 0);
  const bool is_due = state_.next_drain != 0 && qp_.now_ns >= state_.next_drain;
  const uint64_t next = qp_.now_ns + period - arrival % period;
  if (!is_due) {
    // The base may have moved, but no drain should follow on the heels of another.
    if (state_.next_drain == 0 || next - qp_.now_ns < state_.next_drain - qp_.now_ns)
      state_.next_drain = next;
    return;
  }
  state_.next_drain = 0;
  // Where marks rule a crowd, the base does not matter.
  if (std::exchange(state_.was_marked, false) && state_.fraction != 0) return;
  state_.usual_queue = static_cast<float>(least_queue_);
  const bool is_even = (arrival + period / 2) / period % 2 == 0;
  start_drain((is_competing() && is_even) || is_in_doubt() || state_.fraction != 0 ? Drain::deep
                                                                                   : Drain::shallow);
  // With no queue of its own there is nothing to drain, but the base must still be able to rise.
  const bool may_have_queue = std::exchange(state_.was_queued, false) || state_.lost >= 1 || is_competing();
  if (!may_have_queue || qp_.backlog == 0) state_.eased_until = 0;
}

void Round::start_drain(Drain drain) {
  const double queue = queue_to_drain();
  state_.drain = drain;
  state_.eased_until = qp_.now_ns + static_cast<uint64_t>(drain_span());
  state_.judge_at = state_.eased_until + static_cast<uint64_t>(longest_rtt_);
  // Slower senders are still draining, and the room that they leave is not for others to take.
  if (state_.fraction != 0) state_.judge_at = std::max(state_.judge_at, qp_.now_ns + least_period / 12);
  // A window cannot go below a packet for each flow, so where the queue is most of it the rate is cut as
  // well.
  const double pace = drain == Drain::deep ? 0.25 : 3 * queue > rtt_ || state_.overflowed_at != 0 ? 0.5 : 0;
  state_.eased_rate = static_cast<float>(state_.fraction != 0 ? 0 : pace * bits_per_second_);
  if (drain == Drain::deep) {
    state_.others_queue = static_cast<float>(qp_.min_rtt_ns);
    state_.was_overfull = least_queue_ > 2 * limit();
  }

  // Only now can a flow on a new source port see how long its path is. If no other uses that path, it will
  // grow.
  const int wanted = state_.fraction != 0 || qp_.window < 2 || drain == Drain::deep || !state_.was_queued
                         ? 0
                         : std::clamp<int>(qp_.window / 3, 1, 4);
  int probes = wanted;
  metaroce_cc_flow* smallest = nullptr;
  for_flows([&](metaroce_cc_flow& flow, FlowState& state) {
    state.drained = unknown;
    if (flow.window == 0 && flow.in_flight == 0 && probes > 0) {
      state = {.path = state.path, .gain = 0.25, .plane = state.plane, .is_probe = true};
      flow.window = 1;
      --probes;
    } else if (flow.window != 0 && (smallest == nullptr || flow.window < smallest->window)) {
      smallest = &flow;
    }
  });
  // If all are in use, one on a crowded path makes way for the next time.
  if (probes == wanted && wanted != 0 && smallest != nullptr && 8 * smallest->window <= qp_.window)
    smallest->window = 0;
}

// Once the queue is gone, a little less than the link's rate keeps it away. Any less would be idle time.
void Round::limit_idling() {
  const bool has_emptied = least_base_ != unknown && least_queue_ <= static_cast<double>(tolerance());
  if (state_.drain == Drain::shallow && state_.steady_drains == 3 && state_.eased_rate != 0 && has_emptied)
    state_.eased_rate = std::max<float>(state_.eased_rate, 0.875 * 8e9 * qp_.mtu * state_.recent_rate);
}

// A path with no queue has the same delay however little is sent. If a shallow drain and a deep one disagree,
// other traffic keeps a queue there.
void Round::judge_drain() {
  int64_t excess = unknown, last_excess = unknown, fall = 0;
  for_flows([&](const metaroce_cc_flow& /*flow*/, const FlowState& state) {
    if (state.drained == unknown || state.is_probe) return;
    excess = std::min(excess, state.drained - state.base);
    if (state.last_drained == unknown) return;
    last_excess = std::min(last_excess, state.last_drained - state.base);
    fall = std::max(fall, state.last_drained - state.drained);
  });
  const int64_t tolerance = this->tolerance();
  const Drain drain = std::exchange(state_.drain, Drain::none);
  const bool is_other_depth = std::exchange(state_.last_drain, drain) != drain;
  const bool has_emptied = excess <= tolerance;
  renew_bases(drain, has_emptied);
  const bool is_steady = has_emptied && drain == Drain::shallow && fall <= 2 * tolerance;
  state_.steady_drains = is_steady ? std::min(state_.steady_drains + 1, 3) : 0;
  if (excess == unknown) return;

  const bool agree = last_excess == unknown || std::abs(excess - last_excess) < tolerance;
  if (is_competing()) {
    state_.doubts = !agree ? 2 : state_.doubts - (is_other_depth ? 1 : 0);
  } else if (drain == Drain::deep) {
    // A route changes once, but a queue keeps growing. One that was far too long, and is gone, was our own.
    const bool had_risen = std::exchange(state_.has_risen, !has_emptied);
    const bool is_step = last_excess != unknown && static_cast<double>(excess - last_excess) > rtt_ / 4;
    const bool was_own = has_emptied && state_.was_overfull;
    // On a long path that has been seen empty, one failed drain may be a newcomer's overshoot.
    const bool is_early = !is_near() && !std::exchange(state_.has_missed, true) && state_.has_returned;
    if (!is_in_doubt() && !was_own && !is_early && ((!agree && !is_step) || (had_risen && !has_emptied)))
      compete();
  } else if (!has_emptied) {
    // Where drains are frequent, one that fails may only mean that a newcomer has yet to learn its base.
    if (!is_near() || std::exchange(state_.has_missed, true)) start_drain(Drain::deep);
  } else {
    state_.has_risen = state_.has_missed = false;
    // The base was too high, and may still be.
    const bool had_fallen = std::exchange(state_.has_fallen, fall > 2 * tolerance);
    if (had_fallen && state_.has_fallen && qp_.window >= 32) start_drain(Drain::deep);
  }
  // Nobody else's queue is left to match.
  if (state_.others_queue <= qp_.delay_target_ns) state_.doubts = 0;
}

// Only a drain that has emptied the queue shows that a path is longer.
void Round::renew_bases(Drain drain, bool has_emptied) {
  const bool may_rise = (has_emptied || drain == Drain::deep) && !is_in_doubt();
  bool is_longer = false;
  for_flows([&](const metaroce_cc_flow& flow, FlowState& state) {
    const bool was_probe = std::exchange(state.is_probe, false);
    if (state.drained == unknown) state.last_drained = unknown;
    if (state.drained == unknown || (was_probe && !may_rise)) {
      // It takes its base from the others again.
      if (flow.window == 0 || may_rise || was_probe)
        state = {.path = state.path, .gain = state.gain, .plane = state.plane};
      return;
    }
    if (may_rise) {
      const int64_t before = std::exchange(
          state.base, drain == Drain::deep ? state.span : std::min(state.span, state.last_drained));
      is_longer |= static_cast<double>(state.base - before) > rtt_ / 4 + 2 * target();
      state.drains = std::min(state.drains + 1, 3);
    }
    state.last_drained = state.drained;
    state.span = unknown;
  });
  if (is_longer && !is_near()) hasten();
}

void Round::compete() {
  if (state_.others_queue <= qp_.delay_target_ns) return;
  state_.doubts = 2;
  state_.full_rate = state_.fraction = 0;
  hasten();
}

// The window is far too small for what the path has become.
void Round::hasten() {
  for_flows([](metaroce_cc_flow& /*flow*/, FlowState& state) { state.gain = 1; });
}

}  // namespace metaroce::protocol::delay
