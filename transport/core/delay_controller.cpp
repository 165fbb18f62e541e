// The baseline halves its window for any loss, so it either crawls on a lossy link or overflows the
// queue of a crowded one. This controller holds the queue at a target instead, and takes loss for
// congestion only when it looks like it. Marks keep their baseline meaning.
#include "transport/core/delay_controller.hpp"

#include <algorithm>
#include <cstring>
#include <span>

namespace metaroce::core {
namespace {

// On top of the target, each QP may queue this many packets. A slower QP takes longer to send them, so
// it tolerates more delay and gains on a faster one, whatever their round trips.
constexpr double own_packets = 2.5;
// A QP that starts behind a standing queue would take it for distance, and push the others out. So all
// pause together, by the clock, just long enough to empty the queue and see the bare round trip.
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

// Returns whether there was loss of the kind that a full queue causes.
bool answer_loss(State& state, const metaroce_cc_qp& qp, bool is_queued) {
  const metaroce_cc_events& events = qp.events;
  const double fade = 256 / (256.0 + events.delivered);
  state.sent = state.sent * fade + events.delivered;
  state.lost = state.lost * fade + events.lost - events.timed_out;
  const bool all_count = is_queued || state.lost > heavy_loss * (state.sent + 16);

  bool congested = false;
  for (metaroce_cc_flow* flow : std::span(qp.flows, qp.flow_count)) {
    const uint32_t lost = all_count ? flow->events.lost - flow->events.timed_out : flow->events.lost_in_runs;
    flow->window -= std::min(lost, (flow->window + 1) / 2);
    congested |= lost != 0;
  }
  return congested;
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
  const auto target = static_cast<double>(qp.delay_target_ns);
  const double queue = std::max(rtt - base, 0.0);
  const double least_queue = static_cast<double>(qp.min_rtt_ns) - base;
  const double limit = target + own_packets * rtt / window;

  const bool congested = answer_loss(state, qp, least_queue > 2 * target) || qp.events.marked != 0;
  const bool is_empty = least_queue < target / 4 && !congested;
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
  parameters.rate_limit_bps = base > target ? static_cast<uint64_t>(2 * window * qp.mtu * 8e9 / rtt) : 0;
  if (epoch != state.epoch && least_queue > target / 2) {
    parameters.pause_until_ns = qp.now_ns + static_cast<uint64_t>(std::min(least_queue, 2 * limit));
  }

  state.epoch = epoch;
  std::memcpy(qp.state, &state, sizeof state);
}

}  // namespace

const metaroce_cc delay_controller{METAROCE_CC_VERSION, "delay", evaluate};

}  // namespace metaroce::core
