// A model of one bulk TCP flow, to share a link with: cubic (RFC 9438) or BBR version 1. Every segment is
// acknowledged, and a hole is a loss.
#pragma once

#include <array>
#include <deque>

#include "tools/sim/fabric.hpp"

namespace metaroce::sim {

class Tcp final : private Station, private Actor {
 public:
  enum class Algorithm : uint8_t { cubic, bbr };

  // It takes over both hosts, and starts at once.
  Tcp(Fabric& fabric, uint32_t from, uint32_t to, Algorithm algorithm);
  Tcp(const Tcp&) = delete;
  Tcp& operator=(const Tcp&) = delete;

  // On the wire, as they arrived.
  uint64_t bytes() const { return delivered_ * (segment_size + framing); }
  void stop() { is_stopped_ = true; }
  // As Linux does while a hole keeps the receiver's window full.
  void pause(Duration time) { send_at_ = fabric_.clock.now() + time; }

 private:
  static constexpr size_t segment_size = 8948;

  struct Segment {
    uint64_t number;
    Time sent_at;
    uint64_t delivered;  // By then.
  };

  void receive(wire::Bytes packet, const wire::Route& route) override;
  void act(uint64_t event) override;
  void transmit();
  void acknowledged(uint64_t number);
  void follow_cubic(bool has_lost);
  void follow_bbr(const Segment& segment, Duration rtt);

  Fabric& fabric_;
  const wire::Route route_;
  const Algorithm algorithm_;
  std::deque<Segment> flight_;
  uint64_t next_ = 0;
  uint64_t delivered_ = 0;
  uint64_t round_end_ = 0;  // Cubic: of its recovery. BBR: of its round.
  double window_ = 10;
  Time heard_at_;
  Time send_at_;
  bool is_waiting_ = false;
  bool is_stopped_ = false;

  double peak_ = 0;  // Cubic's window at its last loss,
  Time lost_at_;
  double reno_ = 0;  // and what Reno would have.

  std::array<double, 10> rates_{};  // BBR's, in segments a second, for its latest rounds.
  uint64_t rounds_ = 0;
  double pace_ = 0;
  Duration least_rtt_ = Duration::max();
  Time least_rtt_at_;
};

}  // namespace metaroce::sim
