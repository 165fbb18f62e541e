// What the engine needs of a QP, whatever its protocol. Work, packets and the time go in. Packets,
// placements, completions and a deadline come out.
#pragma once

#include "transport/core/output.hpp"
#include "transport/core/time.hpp"

namespace metaroce::core {

// What is the same for all QPs of a protocol.
struct Format {
  uint16_t udp_port;
  size_t qp_offset;    // Of the 32 bits that name a packet's destination QP.
  size_t max_headers;  // Before a payload.
  uint32_t qp_mask = UINT32_MAX;
};

// Packets for one QP that came together, and have passed their protection.
struct Arrival {
  std::span<const wire::Bytes> packets;
  wire::Route route;   // As seen from here, so that `route.path` is also the way back.
  Duration waited{0};  // On this host, before they were read.
};

// What a QP may send besides its acks.
struct Allowance {
  uint32_t packets = 0;  // New ones.
  bool may_repair = true;
  bool is_contended = false;  // Other QPs have taken much of the budget.
};

// What a QP wants of the engine.
struct Demand {
  Time deadline = never;
  bool can_send = false;     // It would use an allowance.
  bool is_retrying = false;  // A timer has run out, and its peer has not been heard since.
  bool holds_ack = false;    // For the answer that the program is about to post.
  uint32_t packets_in_flight = 0;
  uint64_t bytes_in_flight = 0;
  Duration round_trip = Duration::max();  // The latest that was measured, if that is new.
};

// Once a QP has gone, nobody answers a resend, so a lost last ack would fail work that was delivered. It is
// sent this many times more, each with another entropy, so that the copies share no batch and few paths.
constexpr uint16_t parting_acks = 5;

class Transport {
 public:
  // Returns whether the peer says that it has more to send.
  virtual bool receive(const Arrival& arrival, Time now, Output& output) = 0;
  // Called after anything has gone in.
  virtual void serve(Time now, Output& output, Allowance allowance) = 0;
  virtual Demand demand() const = 0;
  // Called at the deadline, and sometimes before it.
  virtual void expire(Time /*now*/) {}
  // The program is leaving, so nothing may wait for it, and the parting acks are due.
  virtual void hurry() {}
  // Many QPs wait to send the same way. Together they cover the paths, so this one may as well fill its
  // batches on one flow per plane.
  virtual void gather_flows() {}

 protected:
  ~Transport() = default;
};

}  // namespace metaroce::core
