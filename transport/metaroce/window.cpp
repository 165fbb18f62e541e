#include "transport/metaroce/window.hpp"

#include <algorithm>
#include <cmath>

namespace metaroce::protocol {

Window::Window(Context& context, uint32_t flows, uint32_t planes)
    : context_(context), windows_(flows), gained_(flows), was_late_(flows), usable_(flows), planes_(planes) {
  const Profile& profile = context.profile;
  parameters = {.epsilon = profile.epsilon,
                .beta = profile.beta,
                .lambda = profile.lambda,
                .gamma = profile.gamma,
                .omega_ns = static_cast<uint64_t>(profile.omega.count())};
}

void Window::resize(size_t flow, uint32_t window) {
  active_ += int{window != 0} - int{windows_[flow] != 0};
  total_ += window - windows_[flow];
  windows_[flow] = window;
}

void Window::enter_fast_start() {
  for (size_t flow = 0; flow < usable_; ++flow) resize(flow, 0);
  fraction_ = 0;
  chosen_.reset();
  starting_ = true;
}

void Window::exit_fast_start() {
  starting_ = false;
  set_total(total_);
}

// Figure 6.3: round the planes, a flow on each, until those flows have a burst; then the next flows.
size_t Window::grant() {
  const Profile& profile = context_.profile;
  const uint32_t burst = std::min(profile.fast_start_burst, profile.fwnd_max);
  size_t flow = total_ / (planes_ * burst) * planes_ + total_ % planes_;
  if (flow >= usable_ || windows_[flow] >= burst) {
    flow = std::min_element(windows_.begin(), windows_.begin() + usable_) - windows_.begin();
  }
  resize(flow, windows_[flow] + 1);
  const uint32_t most =
      std::min({std::max(profile.fast_start_window, planes_), limit_, usable_ * profile.fwnd_max});
  if (total_ >= most) exit_fast_start();
  return flow;
}

void Window::acknowledged(size_t flow, const Feedback& feedback) {
  if (starting_) return;
  // Marks say nothing that the rate hint has not (§6.3.4).
  if (total_ > limit_) return follow_rate_hint(flow, feedback.delivered);

  const Duration rtt_limit(parameters.rtt_limit_ns);
  const Duration excess =
      feedback.excess.value_or(rtt_limit != Duration{} ? feedback.rtt - rtt_limit : Duration{});
  const uint32_t clean = feedback.delivered - std::min(feedback.delivered, feedback.marked);
  if (feedback.marked != 0) decrease(flow, parameters.beta * feedback.marked);
  const bool was_late = was_late_[flow];
  was_late_[flow] = excess > Duration{} && windows_[flow] <= 1 && feedback.in_flight == 0;
  if (excess > Duration{}) {
    // A cut takes a round trip to show, and goes on meanwhile. So a flow leaves its path only for a queue
    // that cannot be its own.
    const double part = feedback.excess ? 0.5 : 1;
    const uint32_t taken = decrease(flow, clean * std::min(0.5, part * excess / feedback.rtt),
                                    feedback.excess && !was_late ? 1 : 0);
    // Without this flow the queue may be short enough. If the others left too, their path would lie idle.
    if (taken != 0 && windows_[flow] == 0 && excess < feedback.rtt / 2)
      was_late_.assign(was_late_.size(), false);
  } else if (clean != 0 && feedback.was_limited) {
    increase(flow, feedback);
  }
}

void Window::increase(size_t flow, const Feedback& feedback) {
  const uint32_t clean = feedback.delivered - feedback.marked;
  if (total_ < limit_) fraction_ += clean * std::min<double>(parameters.epsilon, total_) / total_;

  // A flow keeps its own gain, unless it has no room for it.
  for (gained_[flow] += feedback.gain * static_cast<float>(clean); gained_[flow] >= 1; --gained_[flow]) {
    if (total_ >= limit_ || windows_[flow] == 0) continue;
    windows_[flow] < context_.profile.fwnd_max ? resize(flow, windows_[flow] + 1) : void(++fraction_);
  }
  // Against a limit of its own, a longer path is no worse than a shorter one.
  const bool is_slow =
      !feedback.excess && context_.profile.skip_high_rtt && active_ > 1 && feedback.rtt > feedback.qp_rtt;
  const bool is_eligible = windows_[flow] != 0 && feedback.marked == 0 && !is_slow;
  for (; fraction_ >= 1 && total_ < limit_; --fraction_) {
    const auto winner = claimant(flow, is_eligible);
    if (!winner) break;
    resize(*winner, windows_[*winner] + 1);
  }
  if (total_ >= limit_) ++context_.counters.held_at_qwnd_max;
  fraction_ = std::min<double>(fraction_, total_ >= limit_ ? 0 : total_ / 2 + 1);
}

// §7.4.2: a new flow has first call on growth, until it has a burst.
std::optional<size_t> Window::claimant(size_t flow, bool is_eligible) {
  const Profile& profile = context_.profile;
  const uint32_t burst = std::min(profile.fast_start_burst, profile.fwnd_max);
  if (chosen_ && windows_[*chosen_] >= burst) chosen_.reset();
  // On slow links the window never calls for more flows, so a plane that lost its last one would lie idle.
  for (size_t plane = 0; !chosen_ && planes_ > 1 && total_ >= planes_ && plane < std::min(planes_, usable_);
       ++plane) {
    size_t member = plane;
    while (member < usable_ && windows_[member] == 0) member += planes_;
    if (member >= usable_) chosen_ = plane;
  }
  const bool is_full = windows_[flow] >= profile.fwnd_max;
  if (!chosen_ && active_ < usable_ && (profile.average_window * (active_ + 1) < total_ || is_full)) {
    chosen_ = std::ranges::find(windows_, 0) - windows_.begin();
  }
  if (is_eligible && !is_full && (!chosen_ || windows_[flow] < burst)) return flow;
  return chosen_;
}

void Window::lost(size_t flow, uint32_t packets) {
  if (starting_) exit_fast_start();
  if (parameters.lambda > 0) decrease(flow, parameters.lambda * packets);
}

uint32_t Window::decrease(size_t flow, double packets, uint32_t least) {
  if (chosen_ == flow) chosen_.reset();
  // Growth that no flow has claimed must not soak up a reduction.
  fraction_ = std::fmod(fraction_, 1.0) - packets;
  if (fraction_ >= 0) return 0;

  const auto owed = static_cast<uint32_t>(std::ceil(-fraction_));
  const uint32_t spare = total_ - std::min(total_, context_.profile.qwnd_min);
  const uint32_t taken = std::min({owed, spare, windows_[flow] - std::min<uint32_t>(windows_[flow], least)});
  if (spare < owed) ++context_.counters.held_at_qwnd_min;
  resize(flow, windows_[flow] - taken);
  fraction_ = taken == owed ? fraction_ + owed : 0;
  return taken;
}

// §6.3.3
void Window::follow_rate_hint(size_t flow, uint32_t delivered) {
  const uint32_t floor = context_.profile.fwnd_floor;
  for (uint32_t i = 0; i < delivered && total_ > limit_ && windows_[flow] != 0; ++i) {
    if (total_ > flow * floor && windows_[flow] <= floor) return;
    const uint32_t taken = decrease(flow, total_ > 2 * uint64_t{limit_} ? 1 : 0.5);
    context_.counters.rate_hint_reductions += taken;
    if (taken != 0 && windows_[flow] == 0) ++context_.counters.rate_hint_retirements;
  }
}

void Window::set_rate_hint(uint32_t gbps, Duration qp_rtt) {
  if (gbps != 0) rate_hint_ = gbps;
  if (rate_hint_ == 0 || qp_rtt == Duration::zero()) return;
  const uint32_t own = context_.nic.link_gbps * planes_;
  const double rate = own != 0 ? std::min(own, rate_hint_) : rate_hint_;
  const double bits = parameters.gamma * rate * static_cast<double>(qp_rtt.count() + parameters.omega_ns);
  limit_ = static_cast<uint32_t>(
      std::clamp<double>(bits / 8 / context_.mtu, context_.profile.qwnd_min, INT32_MAX));
}

void Window::restrict(uint32_t flows) {
  const uint32_t total = total_;
  for (; usable_ > flows; --usable_) resize(usable_ - 1, 0);
  chosen_.reset();
  starting_ = false;
  set_total(total);
}

void Window::gather() {
  for (size_t plane = 0; plane < std::min(planes_, usable_); ++plane) {
    size_t largest = plane;
    for (size_t flow = plane; flow < usable_; flow += planes_) {
      if (windows_[flow] > windows_[largest]) largest = flow;
    }
    for (size_t flow = plane; flow < usable_; flow += planes_) {
      const uint32_t moved =
          std::min<uint32_t>(windows_[flow], context_.profile.fwnd_max - windows_[largest]);
      resize(flow, windows_[flow] - moved);
      resize(largest, windows_[largest] + moved);
    }
  }
  chosen_.reset();
}

void Window::set(size_t flow, uint32_t window) {
  if (flow < usable_) resize(flow, std::min(window, context_.profile.fwnd_max));
}

void Window::set_total(uint32_t total) {
  const Profile& profile = context_.profile;
  total = std::min(std::max(total, profile.qwnd_min), usable_ * profile.fwnd_max);
  const auto flows = std::span(windows_).first(usable_);
  while (total_ != total) {
    const bool grows = total_ < total;
    const size_t flow =
        (grows ? std::ranges::min_element(flows) : std::ranges::max_element(flows)) - flows.begin();
    resize(flow, windows_[flow] + (grows ? 1 : -1));
  }
}

}  // namespace metaroce::protocol
