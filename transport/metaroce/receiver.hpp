// The receiving half of a QP's reliability layer: lets each FSN through once, and acknowledges (§4.2).
#pragma once

#include <optional>
#include <vector>

#include "transport/metaroce/planes.hpp"
#include "transport/metaroce/rx_flow.hpp"
#include "transport/metaroce/tag.hpp"

namespace metaroce::protocol {

// The NAK or HRNR that answers a packet (table 8.5).
wire::Ack nak_for(const wire::Meth& meth, wire::AckStatus status, const Profile& profile);
// The way back for the answer to a packet.
wire::Route reply_route(const wire::Route& route, const Profile& profile);

class Receiver {
 public:
  Receiver(Context& context, Tags& tags, const Planes& planes)
      : context_(context), tags_(tags), planes_(planes) {}

  // Most acks wait for `acknowledge`, so that one covers many packets. Returns false for a packet that
  // the peer should not have sent, which is fatal to the QP (§5.5).
  [[nodiscard]] bool receive(const wire::Base& base, const wire::Data& data, const wire::Route& route,
                             Output& output);
  void reject_undefined(const wire::Base& base, const wire::Route& route, Output& output);
  // Tells a peer that was refused to go on (§4.10.1).
  void cancel_rnr(uint8_t tag);
  // The next `acknowledge` sends the parting acks.
  void part();

  bool has_acks() const { return !due_.empty() || !cancels_.empty() || is_parting_; }
  // Whether all that is owed is one ack, which only tells the peer that its last packet has arrived.
  bool has_only_routine_ack() const { return due_.size() == 1 && cancels_.empty() && is_routine_; }
  // Acks for the same path take the `shared` route, if there is one, and are padded to `size` if that is
  // small.
  void acknowledge(Output& output, const wire::Route* shared = nullptr, size_t size = 0);

 private:
  struct Flow {
    RxFlow tracker;
    wire::Route route;  // Of its latest packet, as are the next three.
    uint32_t timestamp = 0;
    uint32_t arrival = 0;
    uint8_t tag = 0;
    uint8_t ce_count = 0;
    uint8_t unacknowledged = 0;
    bool is_due = false;
    bool is_listed = false;  // In `due_`.
    bool has_naked = false;
    bool has_news = false;  // Since the last parting acks.
  };

  wire::AckStatus deliver(wire::Opcode opcode, const wire::Data& data);
  void enlist(size_t index);
  void send_ack(size_t index, Output& output, const wire::Route* shared = nullptr, size_t size = 0);
  void send_parting_acks(Output& output);
  void send_nak(size_t flow, wire::Ack nak, const wire::Route& route, Output& output);

  Context& context_;
  Tags& tags_;
  const Planes& planes_;
  std::vector<Flow> flows_;  // As many as the peer has used (§5.2.1).
  std::vector<uint16_t> due_;
  std::vector<uint8_t> cancels_;
  size_t latest_ = 0;
  bool is_routine_ = false;
  bool is_parting_ = false;
};

}  // namespace metaroce::protocol
