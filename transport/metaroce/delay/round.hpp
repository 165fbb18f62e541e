// The state of the "delay" controller.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>

#include "transport/metaroce/metaroce_cc.h"

namespace metaroce::protocol::delay {

constexpr int64_t unknown = INT64_MAX;
// On top of the target, each QP may queue this many packets. A slower QP takes longer to send them, so
// it tolerates more delay and gains on a faster one, whatever their round trips.
constexpr double own_packets = 2.5;
// More loss than a working link has.
constexpr double heavy_loss = 0.25;
constexpr uint64_t least_period = 1 << 27;  // Between drains: 134 ms.
constexpr uint64_t most_period = uint64_t{1} << 33;

// A drain sends less for a while. A shallow one is just enough to empty our own queue, and a deep one nearly
// stops.
enum class Drain : uint8_t { none, shallow, deep };

struct QpState {
  uint64_t next_drain;  // All three by our own clock.
  uint64_t eased_until;
  uint64_t judge_at;
  uint64_t overflowed_at;  // If ever, the longest queue is about all that the path can hold.
  float longest_rtt;       // Both ever. Times are in nanoseconds.
  float longest_queue;
  float sent;  // Both fade, for the recent share of loss.
  float lost;
  float eased_rate;    // Bit/s in a drain; 0 for no limit.
  float others_queue;  // The round trip in the latest deep drain.
  float least_rtt;     // Ever.
  float usual_queue;   // As the latest drain began.
  float fraction;      // Of a packet, where a window of one is too much; else 0.
  float recent_rate;   // Both in packets a nanosecond: the best of the last few round trips,
  float full_rate;     // and that as the path was last found full.
  uint32_t window;     // As the previous evaluation left it.
  Drain drain;
  Drain last_drain;
  uint8_t doubts;  // While other traffic keeps a queue: drains that must agree before it is taken for gone.
  uint8_t steady_drains;  // In a row, that have found the same base.
  uint8_t empty_rounds;   // In a row, with no queue, mark or loss.
  bool is_at_least_rtt;
  bool has_returned;  // To the least round trip, from a longer one. Only an empty queue repeats so exactly.
  bool was_queued;    // Both since the latest drain.
  bool was_marked;
  bool was_overfull;  // As the latest deep drain began.
  bool has_fallen;    // The latest shallow drain found the delay shorter than the one before.
  bool has_missed;    // The latest shallow drain did not reach the base.
  bool has_risen;     // The latest drains found the delay longer than before.
};

struct FlowState {
  // The least delays: with no queue, since the latest drain ended, and in the latest two drains.
  int64_t base = unknown;
  int64_t span = unknown;
  int64_t drained = unknown;
  int64_t last_drained = unknown;
  uint32_t path = 0;
  float gain = 0;
  uint8_t plane = 0;
  uint8_t drains = 0;       // That it has been through on this path.
  bool is_probe = false;    // It was started for the present drain.
  bool has_queued = false;  // On this path.
};

static_assert(sizeof(QpState) <= METAROCE_CC_STATE_WORDS * sizeof(uint64_t));
static_assert(sizeof(FlowState) <= METAROCE_CC_FLOW_STATE_WORDS * sizeof(uint64_t));

// One evaluation. controller.cpp sets windows and rates, and drain.cpp finds the length of each path.
class Round {
 public:
  explicit Round(metaroce_cc_qp& qp) : qp_(qp), parameters_(*qp.parameters) {
    std::memcpy(&state_, qp.state, sizeof state_);
  }
  ~Round() { std::memcpy(qp_.state, &state_, sizeof state_); }

  void run() {
    measure();
    const bool is_congested = answer_loss() || qp_.events.marked != 0;
    keep_path_full();
    if (is_eased()) limit_idling();
    if (state_.drain != Drain::none && qp_.now_ns >= state_.judge_at) judge_drain();
    if (state_.drain == Drain::none) consider_drain();
    set_flows(is_congested);
    set_rate(is_congested);
    state_.window = qp_.window;
  }

 private:
  void for_flows(auto use) {
    for (metaroce_cc_flow* flow : std::span(qp_.flows, qp_.flow_count)) {
      FlowState state{};
      std::memcpy(static_cast<void*>(&state), flow->state, sizeof state);
      use(*flow, state);
      std::memcpy(flow->state, &state, sizeof state);
    }
  }

  double rtt_of(const metaroce_cc_flow& flow) const {
    return flow.srtt_ns != 0 ? std::max<double>(flow.srtt_ns, qp_.min_rtt_ns) : rtt_;
  }
  double bare_rtt() const { return std::max(static_cast<double>(qp_.min_rtt_ns) - least_queue_, 1.0); }
  bool is_shallow() const { return state_.longest_queue < 4 * static_cast<double>(qp_.delay_target_ns); }
  bool is_competing() const { return state_.doubts != 0; }
  // A queue that has lately overflowed may have been full whenever this QP looked, and so seem to be none.
  bool is_in_doubt() const {
    return state_.overflowed_at != 0 && qp_.now_ns - state_.overflowed_at < 2 * least_period;
  }
  bool is_eased() const { return state_.drain != Drain::none && qp_.now_ns < state_.eased_until; }

  double target() const {
    const auto set = static_cast<double>(qp_.delay_target_ns);
    const double own = state_.overflowed_at != 0 ? std::min<double>(set, state_.longest_queue / 3) : set;
    // In a shared queue, a share of the link is a share of the queue.
    return is_competing() ? own + state_.others_queue + standing_queue() : own;
  }
  // Behind a long queue, a short delay may be only a pause of the other traffic. On a path that is known to
  // be long, it is more often other QPs that drain.
  bool ignores_pauses() const {
    return !is_near() && !(state_.has_returned && state_.least_rtt > static_cast<float>(qp_.delay_target_ns));
  }
  // What a deep drain leaves above a base that a pause has lowered.
  double standing_queue() const {
    return is_competing() && ignores_pauses() ? std::max(state_.others_queue - bare_rtt(), 0.0) : 0;
  }
  double limit() const {
    const double usual = target() + own_packets * rtt_ / window_;
    if (state_.overflowed_at == 0 || is_competing()) return usual;
    return std::min(usual, state_.longest_queue * (is_shallow() ? 1.0 / 3 + 0.2 / (1 + packets()) : 0.6));
  }
  // In a round trip.
  double packets() const { return state_.fraction != 0 ? state_.fraction : window_; }

  // Between an ack and the next packet.
  double idle_time() const {
    return state_.fraction != 0 ? (bare_rtt() + state_.longest_queue / 2) * (1 / state_.fraction - 1) : 0;
  }
  // While its base is unsettled, any part of a short round trip may be a queue.
  double queue_to_drain() const {
    return state_.steady_drains < 3 && is_near() ? rtt_ : std::min(limit(), rtt_);
  }
  // Delays that differ by no more are the same.
  int64_t tolerance() const {
    return static_cast<int64_t>(static_cast<double>(qp_.delay_target_ns) / 4 + rtt_ / 256);
  }
  bool is_near() const { return longest_rtt_ < least_period / 8.0; }
  // Long enough to empty the queue, and then for every flow to send.
  double drain_span() const {
    return std::max({2 * longest_rtt_, 4 * queue_to_drain(), 4 * idle_time(),
                     state_.overflowed_at != 0 ? least_period / 32.0 : 0});
  }

  void measure();
  void measure_others();
  bool answer_loss();
  void keep_path_full();
  void consider_drain();
  void start_drain(Drain drain);
  void limit_idling();
  void judge_drain();
  void renew_bases(Drain drain, bool has_emptied);
  void compete();
  void hasten();
  void set_flows(bool is_congested);
  void set_rate(bool is_congested);

  metaroce_cc_qp& qp_;
  metaroce_cc_parameters& parameters_;
  QpState state_{};
  const double rtt_ = static_cast<double>(qp_.srtt_ns);
  const double window_ = std::max(qp_.window, 1U);
  const double elapsed_ = std::max(static_cast<double>(qp_.now_ns - qp_.previous_ns), rtt_);
  const double rate_ = qp_.events.delivered / elapsed_;
  int64_t least_base_ = unknown;
  double least_queue_ = INFINITY;  // Of the flows, since the previous evaluation.
  double most_queue_ = 0;
  double longest_rtt_ = rtt_;
  double bits_per_second_ = 0;  // That the windows allow.
};

}  // namespace metaroce::protocol::delay
