// NSCC, the congestion window that MRC takes from Ultra Ethernet 1.0.1, §3.6.13 (§8.2). The steps have its
// names. Sizes are nominal bytes.
#pragma once

#include "transport/mrc/context.hpp"

namespace metaroce::mrc {

class Nscc {
 public:
  struct Signals {
    uint32_t bytes = 0;  // Newly received.
    std::optional<Duration> rtt;
    bool is_marked = false;
    uint8_t penalty = 0;  // §7.5.1
    bool restores_window = false;
  };

  Nscc(Context& context, size_t planes);

  double window() const { return window_; }
  uint32_t packets() const { return static_cast<uint32_t>(window_ / mtu_); }
  bool can_send(uint64_t in_flight, uint32_t packets = 1) const {
    return static_cast<double>(in_flight) + packets * mtu_ <= window_;
  }

  void on_ack(const Signals& signals, uint64_t in_flight);
  void on_trim(uint32_t bytes, uint64_t in_flight);
  void on_loss(uint32_t bytes);

 private:
  bool apply_penalty(const Signals& signals, uint64_t in_flight);
  void update_base_rtt(Duration rtt);
  void set_base_rtt(Duration rtt);
  bool quick_adapt(bool is_urgent, bool is_marked, uint64_t in_flight);
  bool fast_increase(double bytes, Duration delay);
  void multiplicative_decrease();
  void fulfill_adjustment();
  void set_window(double window);

  Context& context_;
  const Duration target_ = context_.profile.delay_target;
  const double mtu_;
  const double link_rate_;  // Bytes a nanosecond.

  double window_;
  double max_window_;
  double saved_window_ = 0;
  double scale_ = 1;  // Of each increase: larger where the path holds more.
  Duration base_rtt_ = Duration::max();
  Time doubt_since_ = never;
  Duration least_in_doubt_ = Duration::max();
  Duration average_delay_{0};
  Time queued_since_ = never;
  bool has_seen_mark_ = false;

  double increase_ = 0;  // Times the window, and not yet applied.
  double received_ = 0;
  double calm_bytes_ = 0;
  bool is_increasing_fast_ = false;
  Time adjusted_at_;
  Time decreased_at_;

  double achieved_ = 0;
  double to_ignore_ = 0;
  bool wants_quick_adapt_ = false;
  Time period_ends_at_ = never;
};

}  // namespace metaroce::mrc
