// The congestion window of a QP, and its shares among the flows (§6.1, §6.3, §7.4).
#pragma once

#include <optional>
#include <vector>

#include "transport/metaroce/context.hpp"
#include "transport/metaroce/metaroce_cc.h"

namespace metaroce::protocol {

// What one ack says of its flow.
struct Feedback {
  uint32_t delivered = 0;
  uint32_t marked = 0;
  bool was_limited = false;        // The flow's window held data back.
  Duration rtt{0};                 // 0 if unknown.
  Duration qp_rtt{0};              // Smoothed, before this ack.
  std::optional<Duration> excess;  // Of its delay over its own limit, if the flow has one.
  float gain = 0;
  uint32_t in_flight = 0;  // Of the flow, after this ack.
};

class Window {
 public:
  Window(Context& context, uint32_t flows, uint32_t planes);

  uint32_t total() const { return total_; }  // QWND
  uint32_t limit() const { return limit_; }  // QWND_max
  uint32_t of(size_t flow) const { return windows_[flow]; }
  uint32_t rate_hint() const { return rate_hint_; }

  // Fast start (§6.1.3): the windows grow as packets are sent, not as they are acknowledged.
  bool is_starting() const { return starting_; }
  void enter_fast_start();
  void exit_fast_start();
  // Makes room for one more packet, and returns its flow.
  size_t grant();

  void acknowledged(size_t flow, const Feedback& feedback);
  void lost(size_t flow, uint32_t packets);
  // Only after `acknowledged`, so that an ack is judged by the limit that it found (§6.3.3).
  void set_rate_hint(uint32_t gbps, Duration qp_rtt);
  // The peer has only this many flows. The others' windows move to them.
  void restrict(uint32_t flows);
  // Moves each plane's windows to the flow that has the largest.
  void gather();

  // For a controller. Both keep the windows within their bounds.
  void set(size_t flow, uint32_t window);
  void set_total(uint32_t total);
  metaroce_cc_parameters parameters{};

 private:
  void increase(size_t flow, const Feedback& feedback);
  std::optional<size_t> claimant(size_t flow, bool is_eligible);
  // Returns the whole packets that it took.
  uint32_t decrease(size_t flow, double packets, uint32_t least = 0);
  void follow_rate_hint(size_t flow, uint32_t delivered);
  void resize(size_t flow, uint32_t window);

  Context& context_;
  std::vector<uint16_t> windows_;  // FWND
  std::vector<float> gained_;      // By each flow, towards its next packet.
  std::vector<bool> was_late_;     // The flow's only packet met too long a queue.
  uint32_t usable_;                // Flows.
  uint32_t planes_;
  uint32_t active_ = 0;
  uint32_t total_ = 0;
  double fraction_ = 0;  // Of a packet, beyond `total_`.
  uint32_t limit_ = UINT32_MAX;
  uint32_t rate_hint_ = 0;
  std::optional<size_t> chosen_;  // The flow being brought into use (§7.4.2).
  bool starting_ = true;
};

}  // namespace metaroce::protocol
