// The sending half of a QP's reliability layer (chapter 4). It takes packets from the tags' outboxes,
// sprays them over the flows, and sends again what is lost.
//
// sender.cpp chooses and sends packets, sender_acks.cpp hears the peer, and sender_timers.cpp its silence.
#pragma once

#include <vector>

#include "transport/core/limit.hpp"
#include "transport/core/pacer.hpp"
#include "transport/core/peer.hpp"
#include "transport/metaroce/controller.hpp"
#include "transport/metaroce/flow.hpp"
#include "transport/metaroce/planes.hpp"
#include "transport/metaroce/tag.hpp"
#include "transport/metaroce/window.hpp"

namespace metaroce::protocol {

class Sender {
 public:
  Sender(Context& context, Tags& tags, Planes& planes, const metaroce_cc* algorithm, Peer& peer);

  // Sends what is lost, if it may, and then at most `budget` new packets. Returns how many were new.
  uint32_t transmit(Output& output, uint32_t budget, bool may_repair);
  // Whether `transmit` has a packet to send.
  bool can_send() const;
  // All but the deadline.
  Demand demand() const;
  void gather_flows() {
    if (!window_.is_starting() && is_idle()) window_.gather();
  }

  void receive(size_t flow, const wire::Ack& ack, const wire::Path& path, Output& output);
  void receive(const wire::RnrCancel& cancel);
  void receive_echo_reply(const wire::Control& reply, const wire::Path& path);
  // Any response shows that the peer is at work on our requests.
  void note_response() { hear_progress(); }
  // The handshake has found the peer's QP not ready, which counts as an HRNR does.
  void note_not_ready();
  // The peer is there, so responses that were put aside go on.
  void wake() {
    if (is_dormant_) resume();
  }

  Time deadline() const;
  // Returns false if the peer must be given up.
  [[nodiscard]] bool expire();
  void trim();

  bool is_idle() const { return unsettled_.in_flight + unsettled_.lost == 0; }
  uint32_t in_flight() const { return unsettled_.in_flight; }
  // After it has sent what it could.
  void note_limit(bool is_contended);
  Limit limit(Time now) const { return limits_.usual(now); }
  const Rtt& rtt() const { return rtt_; }
  const Window& window() const { return window_; }
  std::span<const Flow> flows() const { return flows_; }

 private:
  // sender.cpp
  bool has_outbox_ready() const;
  std::optional<size_t> ready_outbox() const;
  bool is_ready(size_t outbox) const;
  uint32_t room(size_t flow) const;
  std::optional<size_t> open_flow() const;
  bool can_send_new() const;
  bool is_paced() const { return context_.now < pacer_.ready_at(); }
  uint32_t send_new(Output& output, uint32_t budget);
  uint32_t send_run(Output& output, size_t index, uint32_t count);
  bool may_resend(size_t flow) const;
  void resend(Output& output, size_t index);
  bool emit(Output& output, size_t index, Sent& sent, Draft& draft);
  bool wants_ack(size_t flow, const Draft& draft) const;
  void steer(size_t index);
  wire::Route route(size_t plane, uint16_t entropy) const;
  void send_echoes(Output& output);
  Outbox* outbox_of(const Sent& sent) const;
  uint64_t backlog() const;
  uint32_t desired_rate() const;
  void tally(Flow& flow, uint64_t Traffic::* what, uint32_t packets) {
    flow.traffic.*what += packets;
    planes_.traffic(flow.plane).*what += packets;
  }

  // sender_acks.cpp
  void observe(Flow& flow, const wire::Ack& ack);
  bool accepts(const Flow& flow, const wire::Ack& ack);
  void apply(size_t index, const wire::Ack& ack, Duration rtt, Output& output);
  Duration round_trip_of(const wire::Ack& ack) const;
  void hold(Flow& flow, const wire::Ack& hrnr);
  void narrow(size_t index, uint32_t supported);
  void reject(Flow& flow, const wire::Ack& nak);
  void count_losses(size_t index, Losses losses);
  void adjust_pacer();

  // sender_timers.cpp
  bool is_held() const { return context_.now < held_until_; }
  bool awaits_response() const;
  bool has_requests() const;
  void progress();
  void hear_progress();
  void note_waiting();
  void excuse_lateness();
  void resume();
  void ask_for_echoes();
  Duration patience() const;
  Time give_up_at() const;
  Time keep_alive_at() const;
  Duration timeout(const Flow& flow) const;
  Time probe_at(const Flow& flow) const;
  void time_out(size_t index);
  uint16_t next_entropy(const Flow& flow);
  // Forgets the packets of messages that have finished or failed.
  void abandon_unwanted();

  Context& context_;
  Tags& tags_;
  Planes& planes_;
  Peer& peer_;
  Unsettled unsettled_;
  std::vector<Flow> flows_;
  Window window_;
  Controller controller_;
  Pacer pacer_;
  Rtt rtt_;
  Time sampled_at_ = Time::min();
  Duration slowest_{0};  // The longest recent round trip, for a flow on a new path.
  Time slowest_until_;
  LimitMeter limits_;

  size_t outbox_ = 0;          // Whose turn it is: two for each tag.
  size_t flow_ = 0;            // Whose turn it is,
  uint32_t turn_ = 0;          // and how many packets it has had.
  uint32_t batch_;             // Full packets that the link sends in one call.
  uint32_t packet_size_ = 0;   // Of the latest.
  uint32_t desired_rate_ = 0;  // §8.2.1
  uint64_t lossy_until_ = 0;   // In packets sent.

  wire::Route latest_route_;
  Time busy_since_;
  Time last_sent_;
  Time progress_at_;
  Time checked_at_;                // When the peer was last asked whether it is there.
  uint16_t echoes_due_ = 0;        // One bit a plane.
  Time held_until_ = Time::min();  // By an HRNR.
  Time held_since_ = never;

  // It has work, and nothing in flight to time out.
  enum class Wait : uint8_t { none, for_turn, for_verdict };
  Wait wait_ = Wait::none;
  bool is_retrying_ = false;
  bool is_dormant_ = false;  // An RC responder whose requester has fallen silent.
};

}  // namespace metaroce::protocol
