// The baseline halves its window for any loss, so it either crawls on a lossy link or overflows the queue of
// a crowded one. This controller holds each path's queue at a target instead, and takes loss for congestion
// only when it looks like it. Marks keep their baseline meaning. docs/congestion.md gives the reasons.
#include "transport/metaroce/delay/controller.hpp"

#include <array>

#include "transport/metaroce/delay/round.hpp"

namespace metaroce::protocol {
namespace delay {

void Round::measure() {
  std::array<int64_t, 16> of_plane;
  of_plane.fill(unknown);
  for_flows([&](const metaroce_cc_flow& flow, FlowState& state) {
    if (qp_.previous_ns == 0)
      state = {.path = flow.path, .gain = 1, .plane = static_cast<uint8_t>(flow.plane)};
    if (state.path != flow.path) {
      state = {.base = state.plane == flow.plane ? state.base : unknown,
               .path = flow.path,
               .gain = state.is_probe ? state.gain : 0,
               .plane = static_cast<uint8_t>(flow.plane),
               .is_probe = state.is_probe};
    }
    state.base = std::min(state.base, flow.min_delay_ns);
    state.span = std::min(state.span, flow.min_delay_ns);
    state.drained = std::min(state.drained, flow.min_delay_ns);
    of_plane[flow.plane] = std::min(of_plane[flow.plane], state.base);
  });
  for_flows([&](const metaroce_cc_flow& flow, FlowState& state) {
    // A flow that starts behind a queue would take it for distance. Only a drain can show that its path is
    // longer.
    if (state.drains == 0 && !state.is_probe) state.base = of_plane[flow.plane];
    bits_per_second_ += 8e9 * flow.window * qp_.mtu / rtt_of(flow);
    if (flow.min_delay_ns == unknown || state.is_probe) return;
    const auto queue = static_cast<double>(flow.min_delay_ns - state.base);
    least_base_ = std::min(least_base_, state.base);
    least_queue_ = std::min(least_queue_, queue);
    most_queue_ = std::max(most_queue_, queue);
    longest_rtt_ = std::max(longest_rtt_, static_cast<double>(flow.srtt_ns));
  });
  least_queue_ = std::min(least_queue_, most_queue_);
  state_.longest_rtt = std::max<float>(state_.longest_rtt, qp_.min_rtt_ns);
  // The base may have been too high when the queue was longest.
  state_.longest_queue = static_cast<float>(
      std::max<double>({state_.longest_queue, most_queue_, state_.longest_rtt - bare_rtt()}));
  measure_others();
  state_.was_marked |= qp_.events.marked != 0;
  state_.was_queued |= most_queue_ > target() / 2 && qp_.backlog != 0;
}

// Returns whether there was loss of the kind that a full queue causes.
bool Round::answer_loss() {
  const metaroce_cc_events& events = qp_.events;
  // In a small window no later packet shows a hole.
  const std::span flows(qp_.flows, qp_.flow_count);
  const bool is_small =
      qp_.window <= 2 * std::max<size_t>(std::ranges::count_if(flows, &metaroce_cc_flow::window), 1) &&
      qp_.previous_ns != 0;
  const uint32_t lost = events.lost - events.timed_out + (is_small ? std::min(events.timed_out, 2U) : 0);
  const float fade = 256 / (256.0F + events.delivered);
  state_.sent = state_.sent * fade + events.delivered;
  state_.lost = state_.lost * fade + lost;
  const bool is_heavy =
      state_.lost > heavy_loss * (state_.sent + 16) || lost > heavy_loss * (events.delivered + 32);
  // With a long round trip, a small window takes seconds to forget its losses.
  const bool is_recent = lost != 0 || is_near();
  // A large window that has seen a long queue knows why.
  if (is_heavy && is_recent && (is_shallow() || is_small)) state_.overflowed_at = qp_.now_ns;
  // A queue that stands still at its longest, short of the target, while packets are lost, is full.
  const bool is_at_top =
      least_queue_ > std::max<double>({0.8 * state_.longest_queue, bare_rtt(), 8.0 * qp_.mdev_ns});
  if (lost != 0 && is_at_top && state_.longest_queue < static_cast<double>(qp_.delay_target_ns))
    state_.overflowed_at = qp_.now_ns;

  const bool all_count = least_queue_ > 2 * target() || is_in_doubt() || is_competing();
  bool is_congested = all_count && lost != 0;
  for (metaroce_cc_flow* flow : flows) {
    const uint32_t own = is_in_doubt() ? flow->events.lost
                         : all_count   ? flow->events.lost - flow->events.timed_out
                                       : flow->events.lost_in_runs;
    flow->window -= std::min(own, (flow->window + 1) / 2);
    is_congested |= own != 0;
  }
  return is_congested;
}

// On a long path, cuts go on for round trips after their cause has gone. So they stop at what the path has
// lately been seen to hold.
void Round::keep_path_full() {
  state_.recent_rate =
      static_cast<float>(std::max(rate_, state_.recent_rate * std::pow(0.95, elapsed_ / rtt_)));
  const double least = std::min<double>(state_.recent_rate * bare_rtt(), state_.window);
  const std::span flows(qp_.flows, qp_.flow_count);
  double total = 0;
  for (const metaroce_cc_flow* flow : flows) total += flow->window;
  if (least < 16 || total == 0 || total >= least || is_in_doubt() || is_competing() || qp_.events.marked != 0)
    return;
  for (metaroce_cc_flow* flow : flows)
    flow->window = static_cast<uint32_t>(std::lround(flow->window * least / total));
}

void Round::set_flows(bool is_congested) {
  const double target = this->target(), limit = this->limit(), standing = standing_queue();
  const bool may_grow = !is_eased() && state_.fraction == 0;
  if ((is_congested || least_queue_ > limit) && rate_ > 0.8 * state_.recent_rate)
    state_.full_rate = static_cast<float>(rate_);
  const double full = state_.full_rate * bare_rtt();
  // It comes up gently to the rate that filled the path before, and hurries again only well beyond that.
  const double most_gain =
      full < 16 || window_ > 1.25 * full ? 1 : std::clamp(0.9 * full / window_ - 1, 1.0 / 64, 1.0);
  for_flows([&](metaroce_cc_flow& flow, FlowState& state) {
    const double rtt = rtt_of(flow);
    const bool has_base = state.base != unknown && !state.is_probe;
    flow.delay_limit_ns = has_base ? state.base + static_cast<int64_t>(limit) : unknown - 1;
    flow.base_delay_ns = state.drains == 3 ? state.base : unknown;
    flow.share = !is_eased() ? 1
                 : state_.drain == Drain::deep
                     ? 0
                     : static_cast<float>(std::max(1 - 2 * std::max(limit, queue_to_drain()) / rtt, 1.0 / 3));
    if (!may_grow || is_congested) flow.gain = 0;
    if (!may_grow || !has_base || flow.min_delay_ns == unknown) return;

    // The gain doubles with each round trip that finds the path empty, and is otherwise what closes some of
    // the gap to the limit.
    const auto queue = static_cast<double>(flow.min_delay_ns - state.base);
    const bool is_empty = queue - standing < (target - standing) / 4 && !is_in_doubt();
    const double rounds = std::min(1.0 * flow.events.delivered / std::max(flow.window, 1U), 1.0);
    const double gain = is_congested ? 0
                                     : state.gain * std::exp2(is_empty                ? rounds
                                                              : queue < limit * 3 / 4 ? 0
                                                                                      : -2 * rounds);
    state.has_queued |= queue >= target / 4 || is_congested;
    // A path that has shown no queue may be one that the QP has yet to fill.
    const double cap = state.has_queued || flow.window >= 32 ? most_gain : 1;
    state.gain = static_cast<float>(std::min(std::max({gain, 0.25 / window_, 1.0 / 256}), cap));
    const double to_limit = std::min(8.0 * state.gain, (limit - queue) / (4 * (rtt + limit)));
    if (!is_congested)
      flow.gain = static_cast<float>(std::min(std::max(is_empty ? state.gain : 0.0, to_limit), 1.0));
  });
  parameters_.epsilon = may_grow ? 1 : 0;
  parameters_.lambda = 0;
  parameters_.is_competing = is_competing() ? 1 : 0;
  parameters_.evaluate_at_ns = is_eased()                    ? state_.eased_until
                               : state_.drain != Drain::none ? state_.judge_at
                                                             : state_.next_drain;
}

void Round::set_rate(bool is_congested) {
  // Among more senders than the path holds packets, each must send less than one in a round trip.
  float& fraction = state_.fraction;
  const bool is_over = (is_congested || least_queue_ > limit()) && !is_competing();
  if (is_congested || most_queue_ > limit() / 10) {
    state_.empty_rounds = 0;
  } else if (qp_.events.delivered != 0 && state_.empty_rounds < UINT8_MAX) {
    ++state_.empty_rounds;
  }
  if (qp_.backlog == 0) {
    fraction = fraction < 0.5F ? 2 * fraction : 0;  // The program holds it back.
  } else if (is_over && (qp_.window <= 1 || fraction != 0)) {
    fraction = std::max(
        (fraction != 0 ? fraction : 1) * (is_congested && qp_.events.lost != 0 ? 0.8F : 0.99F), 1e-3F);
  } else if (fraction != 0 && state_.drain == Drain::none) {
    fraction += 0.02F * std::sqrt(fraction);
    // The crowd has left.
    if (state_.empty_rounds >= 3) fraction *= 1.3F;
    if (fraction >= 1) fraction = 0;
  }

  // Over a long round trip, a whole window at once would be a queue of its own making.
  double rate = fraction != 0 ? 8e9 * qp_.mtu / (bare_rtt() + idle_time()) : 0;
  if (fraction == 0 && bare_rtt() > 2 * static_cast<double>(qp_.delay_target_ns)) {
    for (const metaroce_cc_flow* flow : std::span(qp_.flows, qp_.flow_count)) {
      rate += 8e9 * qp_.mtu * (flow->window * (1.05 + flow->gain) + 1) / rtt_of(*flow) *
              (flow->window != 0 ? 1 : 0);
    }
  }
  if (is_eased() && state_.eased_rate != 0)
    rate = rate != 0 ? std::min<double>(rate, state_.eased_rate) : state_.eased_rate;
  parameters_.rate_limit_bps = static_cast<uint64_t>(rate);
  // Counted from the ack, so that a longer queue slows the next packet at once.
  parameters_.pause_until_ns =
      fraction != 0
          ? qp_.now_ns + static_cast<uint64_t>(idle_time() + (is_eased() ? state_.longest_queue : 0))
          : 0;
  parameters_.paces_resends = fraction != 0 ? 1 : 0;
}

}  // namespace delay

const metaroce_cc delay_controller{METAROCE_CC_VERSION, "delay",
                                   [](metaroce_cc_qp* qp) { delay::Round(*qp).run(); }};

}  // namespace metaroce::protocol
