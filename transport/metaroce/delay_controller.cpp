// The baseline halves its window for any loss, so it either crawls on a lossy link or overflows the
// queue of a crowded one. This controller holds the queue at a target instead, and takes loss for
// congestion only when it looks like it. Marks keep their baseline meaning.
#include "transport/metaroce/delay_controller.hpp"

#include <algorithm>
#include <cstring>
#include <span>

namespace metaroce::protocol {
namespace {

// On top of the target, each QP may queue this many packets. A slower QP takes longer to send them, so
// it tolerates more delay and gains on a faster one, whatever their round trips.
constexpr double own_packets = 2.5;
// A QP that starts behind a standing queue would take it for distance, and push the others out. So all
// ease off together, by the clock, until the queue is empty and each has seen the bare round trip. They
// do not stop, since they would start again together, and all but the first would meet a queue.
constexpr unsigned epoch_shift = 27;  // 134 ms
constexpr uint64_t base_epochs = 4;
// More loss than a working link has.
constexpr double heavy_loss = 0.25;

struct State {
  uint64_t epoch;
  uint64_t least_rtt[2];  // In this span of `base_epochs`, and in the one before.
  double growth;          // Doubles for every round trip that finds the path empty.
  double sent;            // Both fade, for the recent share of loss.
  double lost;
  double longest_queue;
  uint64_t overflowed_at;  // If ever, the longest queue is about all that the path can hold.
  uint64_t eased_until;
  uint64_t eased_rate;
};
static_assert(sizeof(State) <= METAROCE_CC_STATE_WORDS * sizeof(uint64_t));

// The round trip without a queue.
double track_base(State& state, const metaroce_cc_qp& qp, uint64_t epoch) {
  if (epoch / base_epochs != state.epoch / base_epochs) {
    state.least_rtt[1] = state.least_rtt[0];
    state.least_rtt[0] = qp.min_rtt_ns;
  }
  state.least_rtt[0] = std::min(state.least_rtt[0], qp.min_rtt_ns);
  return static_cast<double>(std::min(state.least_rtt[0], state.least_rtt[1]));
}

// A queue that has lately overflowed may have been full whenever this QP looked, and so seem to be none.
bool is_in_doubt(const State& state, const metaroce_cc_qp& qp) {
  return state.overflowed_at != 0 && (qp.now_ns - state.overflowed_at) >> epoch_shift < 2;
}

// Returns whether there was loss of the kind that a full queue causes.
bool answer_loss(State& state, const metaroce_cc_qp& qp, bool is_queued) {
  const metaroce_cc_events& events = qp.events;
  const double fade = 256 / (256.0 + events.delivered);
  state.sent = state.sent * fade + events.delivered;
  state.lost = state.lost * fade + events.lost - events.timed_out;
  if (state.lost > heavy_loss * (state.sent + 16) ||
      events.lost - events.timed_out > heavy_loss * (events.delivered + 32)) {
    state.overflowed_at = qp.now_ns;
  }
  const bool all_count = is_queued || is_in_doubt(state, qp);

  bool congested = false;
  for (metaroce_cc_flow* flow : std::span(qp.flows, qp.flow_count)) {
    const uint32_t lost = all_count ? flow->events.lost - flow->events.timed_out : flow->events.lost_in_runs;
    flow->window -= std::min(lost, (flow->window + 1) / 2);
    congested |= lost != 0;
  }
  return congested;
}

double bits_per_second(const metaroce_cc_qp& qp) {
  return 8e9 * std::max(qp.window, 1U) * qp.mtu / static_cast<double>(qp.srtt_ns);
}

// Sends less for a while, by as much as would take `shortfall` to send.
void ease_off(State& state, const metaroce_cc_qp& qp, double shortfall) {
  shortfall = std::min(shortfall, 1.0 * (1 << epoch_shift) / 8);
  const double span = std::max(2 * shortfall, static_cast<double>(qp.srtt_ns));
  state.eased_until = qp.now_ns + static_cast<uint64_t>(span);
  state.eased_rate = static_cast<uint64_t>(bits_per_second(qp) * (1 - shortfall / span));
}

void evaluate(metaroce_cc_qp* signals) {
  const metaroce_cc_qp& qp = *signals;
  metaroce_cc_parameters& parameters = *qp.parameters;
  const uint64_t epoch = qp.now_ns >> epoch_shift;
  const double window = std::max(qp.window, 1U);
  State state{};
  std::memcpy(&state, qp.state, sizeof state);
  if (qp.previous_ns == 0) state = {epoch, {qp.min_rtt_ns, qp.min_rtt_ns}, window};

  const double base = track_base(state, qp, epoch);
  const auto rtt = static_cast<double>(qp.srtt_ns);
  const double queue = std::max(rtt - base, 0.0);
  state.longest_queue = std::max(state.longest_queue, queue);
  auto target = static_cast<double>(qp.delay_target_ns);
  if (state.overflowed_at != 0) target = std::min(target, state.longest_queue / 3);
  const double least_queue = static_cast<double>(qp.min_rtt_ns) - base;
  const double limit = target + own_packets * rtt / window;

  const bool was_in_doubt = is_in_doubt(state, qp);
  const bool congested = answer_loss(state, qp, least_queue > 2 * target) || qp.events.marked != 0;
  const bool was_eased = qp.previous_ns < state.eased_until;
  const bool is_empty = least_queue < target / 4 && !congested && !was_eased && !is_in_doubt(state, qp);
  state.growth = is_empty    ? std::min(2 * state.growth, window)
                 : congested ? 0.25
                             : std::max(state.growth / 4, 0.25);
  // Short of the limit, close some of the gap in each round trip.
  const double to_limit =
      congested ? 0 : std::min(state.growth * 8, window * (limit - queue) / (4 * (rtt + limit)));
  parameters.epsilon = std::max({1.0, is_empty ? state.growth : 0.0, to_limit});
  parameters.lambda = 0;
  parameters.rtt_limit_ns = static_cast<uint64_t>(base + limit);
  // Over a long round trip, a whole window at once would be a queue of its own making.
  parameters.rate_limit_bps = base > target ? static_cast<uint64_t>(2 * bits_per_second(qp)) : 0;
  // By more than the queue that it knows of, or it would never find that there is more.
  if (is_in_doubt(state, qp)) {
    if (epoch != state.epoch || !was_in_doubt) ease_off(state, qp, 2 * rtt);
  } else if (epoch != state.epoch && (least_queue > target / 2 || state.lost >= 1)) {
    ease_off(state, qp, 2 * limit);
  }
  if (qp.now_ns < state.eased_until) {
    parameters.rate_limit_bps = state.eased_rate;
    parameters.epsilon = 0;
  }

  state.epoch = epoch;
  std::memcpy(qp.state, &state, sizeof state);
}

}  // namespace

const metaroce_cc delay_controller{METAROCE_CC_VERSION, "delay", evaluate};

}  // namespace metaroce::protocol
