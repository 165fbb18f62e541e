#include "transport/mrc/nscc.hpp"

#include <algorithm>
#include <utility>

namespace metaroce::mrc {
namespace {

// The increases are in packets a round trip, on a path that holds up to `base_bdp` bytes.
constexpr double base_bdp = 150'000;
constexpr double proportional_gain = 4, fair_gain = 5, steady_gain = 0.15, fast_gain = 0.25;
constexpr double decrease_gain = 0.8, deepest_decrease = 0.5;
constexpr double quick_adapt_gate = 8;
constexpr int quick_adapt_targets = 4;
constexpr uint32_t assumed_gbps = 10;  // Of a virtual link.

double ns(Duration time) { return static_cast<double>(time.count()); }

}  // namespace

// A NIC starts at its largest window. The speed of a software link is a guess, so this starts small.
Nscc::Nscc(Context& context, size_t planes)
    : context_(context),
      mtu_(nominal_size(write_size(Opcode::write_only_immediate, context.mtu))),
      link_rate_(
          (context.nic.link_gbps != 0 ? context.nic.link_gbps * static_cast<double>(planes) : assumed_gbps) /
          8),
      window_(std::min(context.profile.fast_start_window, context.window()) * mtu_),
      max_window_(window_),
      adjusted_at_(context.now),
      decreased_at_(context.now) {}

void Nscc::set_window(double window) { window_ = std::clamp(window, mtu_, max_window_); }

void Nscc::on_ack(const Signals& signals, uint64_t in_flight) {
  const double bytes = signals.bytes;
  to_ignore_ -= bytes;
  received_ += bytes;
  achieved_ += bytes;
  const bool is_held_back = apply_penalty(signals, in_flight);
  if (!signals.rtt) return;
  update_base_rtt(*signals.rtt);
  const Duration delay = *signals.rtt - base_rtt_;
  average_delay_ += (delay - average_delay_) / 8;
  // MRC counts on switches that mark (§9.3.1). Where none has, a long queue stands for a mark.
  // It must outlast a round trip, as the stall of a busy host does not.
  queued_since_ = delay > 2 * target_ ? std::min(queued_since_, context_.now) : never;
  const Duration queue =
      context_.now - *signals.rtt >= queued_since_ ? std::min(delay, average_delay_) : Duration{};
  has_seen_mark_ |= signals.is_marked;
  const bool is_marked = has_seen_mark_ ? signals.is_marked : queue > 2 * target_;
  if (quick_adapt(queue > quick_adapt_targets * target_, is_marked, in_flight)) return;

  if (is_marked) {
    if (delay >= target_) multiplicative_decrease();
  } else if (!is_held_back && delay >= target_) {
    increase_ += fair_gain * scale_ * mtu_ * bytes;
  } else if (!is_held_back && !fast_increase(bytes, delay)) {
    increase_ += proportional_gain * scale_ * mtu_ * bytes * ns(target_ - delay) / ns(target_);
  }
  fulfill_adjustment();
}

void Nscc::on_trim(uint32_t bytes, uint64_t in_flight) {
  average_delay_ += (std::max(average_delay_, target_) - average_delay_) / 8;
  to_ignore_ -= bytes;
  wants_quick_adapt_ = true;
  is_increasing_fast_ = false;
  calm_bytes_ = 0;
  if (!quick_adapt(true, true, in_flight)) set_window(window_ - bytes);
}

void Nscc::on_loss(uint32_t bytes) {
  to_ignore_ -= bytes;
  set_window(window_ - bytes);
}

bool Nscc::apply_penalty(const Signals& signals, uint64_t in_flight) {
  if (signals.penalty != 0) {
    if (saved_window_ == 0) saved_window_ = window_;
    set_window(std::min(window_, static_cast<double>(in_flight)) - signals.penalty / 128.0 * signals.bytes);
  } else if (signals.restores_window && saved_window_ != 0) {
    set_window(std::exchange(saved_window_, 0));
  }
  return signals.penalty != 0;
}

void Nscc::update_base_rtt(Duration rtt) {
  // A long delay that stays, though little is in flight, is a new route.
  if (rtt - 2 * target_ > base_rtt_ && window_ <= 8 * mtu_) {
    doubt_since_ = std::min(doubt_since_, context_.now);
    least_in_doubt_ = std::min(least_in_doubt_, rtt);
    if (context_.now - doubt_since_ > 16 * least_in_doubt_ + 128 * target_) set_base_rtt(least_in_doubt_);
    return;
  }
  doubt_since_ = never;
  least_in_doubt_ = Duration::max();
  if (rtt < base_rtt_) set_base_rtt(rtt);
}

// In software the target is many times the round trip, so the largest window must hold both.
void Nscc::set_base_rtt(Duration rtt) {
  base_rtt_ = rtt;
  doubt_since_ = never;
  least_in_doubt_ = Duration::max();
  max_window_ = std::clamp(1.5 * link_rate_ * ns(base_rtt_ + target_), mtu_, context_.window() * mtu_);
}

// Under heavy congestion the window becomes what got through in the last period.
bool Nscc::quick_adapt(bool is_urgent, bool is_marked, uint64_t in_flight) {
  bool has_acted = to_ignore_ > 0 && is_marked;
  const bool is_first = period_ends_at_ == never;
  if (!has_acted && (is_first || context_.now >= period_ends_at_)) {
    has_acted = !is_first && (is_urgent || wants_quick_adapt_) && achieved_ < max_window_ / quick_adapt_gate;
    if (has_acted) {
      set_window(achieved_);
      to_ignore_ = static_cast<double>(in_flight);
      wants_quick_adapt_ = is_increasing_fast_ = false;
    }
    achieved_ = 0;
    period_ends_at_ = context_.now + target_ + (base_rtt_ != Duration::max() ? base_rtt_ : Duration{});
  }
  if (has_acted) increase_ = received_ = 0;
  return has_acted;
}

bool Nscc::fast_increase(double bytes, Duration delay) {
  calm_bytes_ = delay < target_ / 4 ? calm_bytes_ + bytes : 0;
  is_increasing_fast_ = delay < target_ / 4 && (is_increasing_fast_ || calm_bytes_ > window_);
  if (is_increasing_fast_) set_window(window_ + fast_gain * bytes);
  return is_increasing_fast_;
}

void Nscc::multiplicative_decrease() {
  is_increasing_fast_ = false;
  calm_bytes_ = 0;
  if (average_delay_ <= target_ || context_.now - decreased_at_ <= base_rtt_ + target_) return;
  // On a long path the queue is only a small part of the window.
  const double excess =
      ns(average_delay_ - target_) / ns(average_delay_ + std::max(base_rtt_ - target_, Duration{}));
  set_window(window_ * std::max(1 - decrease_gain * excess, deepest_decrease));
  decreased_at_ = context_.now;
}

void Nscc::fulfill_adjustment() {
  const bool is_time = context_.now - adjusted_at_ >= base_rtt_ + target_;
  if (!is_time && received_ <= 8 * mtu_) return;
  if (is_time) adjusted_at_ = context_.now;
  set_window(window_ + increase_ / window_ + (is_time ? steady_gain * scale_ * mtu_ : 0));
  scale_ = std::max(1.0, std::min(link_rate_ * ns(base_rtt_), window_) / base_bdp);
  increase_ = received_ = 0;
}

}  // namespace metaroce::mrc
