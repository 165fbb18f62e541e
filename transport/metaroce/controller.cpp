#include "transport/metaroce/controller.hpp"

namespace metaroce::protocol {
namespace {

constexpr Duration least_interval = std::chrono::microseconds(50);

// A controller's mistake must not stop the QP, so a NaN or a wild value becomes the nearest sane one.
template <class T>
void confine(T& value, std::type_identity_t<T> low, std::type_identity_t<T> high) {
  value = value >= low ? std::min(value, high) : low;
}

}  // namespace

Controller::Controller(Context& context, const metaroce_cc* algorithm, std::span<Flow> flows)
    : context_(context), algorithm_(algorithm), flows_(flows) {
  signals_.reserve(flows.size());
  for (Flow& flow : flows) signals_.push_back(&flow.signals);
}

Duration Controller::sample(Flow& flow, const wire::Ack& ack, Duration rtt) {
  min_rtt_ = std::min(min_rtt_, rtt);
  const Time sent = time_of(ack.timestamp, context_.now);
  const Duration delay = delay_.sample(sent, context_.agreement.is_ours() ? ack.arrival : 0, rtt);
  flow.signals.min_delay_ns = std::min(flow.signals.min_delay_ns, delay.count());
  return delay;
}

bool Controller::is_due(const Window& window, const Rtt& rtt, bool is_idle) const {
  if (algorithm_ == nullptr || min_rtt_ == Duration::max()) return false;
  const Duration since = context_.now - previous_;
  const bool is_asked = context_.now >= end_of(Duration(window.parameters.evaluate_at_ns), {});
  // A program that waits for each answer would pay for an evaluation in its latency, and gain nothing by it.
  const Duration least = is_idle ? 10 * least_interval : least_interval;
  return previous_ == Time{} || (since >= least && (since >= rtt.smoothed || is_asked));
}

void Controller::evaluate(Window& window, const Rtt& rtt, uint64_t backlog) {
  const auto ns = [](Duration time) { return static_cast<uint64_t>(time.count()); };
  const uint32_t total = window.total();
  metaroce_cc_qp qp{.now_ns = ns(context_.now.time_since_epoch()),
                    .previous_ns = ns(previous_.time_since_epoch()),
                    .mtu = context_.mtu,
                    .window = total,
                    .window_max = window.limit(),
                    .rate_hint_gbps = window.rate_hint(),
                    .flow_count = static_cast<uint32_t>(flows_.size()),
                    .backlog = backlog,
                    .min_rtt_ns = ns(min_rtt_),
                    .srtt_ns = ns(rtt.smoothed),
                    .mdev_ns = ns(rtt.deviation),
                    .delay_target_ns = ns(context_.profile.delay_target),
                    .flows = signals_.data(),
                    .parameters = &window.parameters,
                    .state = state_.data(),
                    .counters = context_.nic.controller_counters.data(),
                    .peer_now_ns = ns(delay_.at_peer(context_.now).time_since_epoch())};
  for (size_t i = 0; i < flows_.size(); ++i) {
    metaroce_cc_flow& flow = flows_[i].signals;
    flow.window = window.of(i);
    flow.in_flight = flows_[i].tracker.in_flight();
    flow.srtt_ns = ns(flows_[i].rtt.smoothed);
    flow.mdev_ns = ns(flows_[i].rtt.deviation);
    flow.plane = flows_[i].plane;
    qp.in_flight += flow.in_flight;
    qp.events.delivered += flow.events.delivered;
    qp.events.marked += flow.events.marked;
    qp.events.lost += flow.events.lost;
    qp.events.lost_in_runs += flow.events.lost_in_runs;
    qp.events.timed_out += flow.events.timed_out;
  }

  algorithm_->evaluate(&qp);

  for (size_t i = 0; i < flows_.size(); ++i) {
    metaroce_cc_flow& flow = flows_[i].signals;
    window.set(i, flow.window);
    flows_[i].is_retired |= window.of(i) == 0 && !flows_[i].is_untried;
    confine(flow.gain, 0, 1);
    confine(flow.share, 0, 1);
    flow.events = {};
    flow.min_delay_ns = INT64_MAX;
  }
  window.set_total(qp.window != total ? qp.window : window.total());
  metaroce_cc_parameters& parameters = window.parameters;
  confine(parameters.epsilon, 0, 1e6);
  confine(parameters.beta, 0, 1);
  confine(parameters.lambda, 0, 1);
  confine(parameters.gamma, 0, 16);
  parameters.pause_until_ns = std::min(parameters.pause_until_ns, qp.now_ns + ns(context_.profile.rto_max));
  min_rtt_ = Duration::max();
  previous_ = context_.now;
}

}  // namespace metaroce::protocol
