// What two ends of ours agree on, and so which packets belong to a connection. docs/handshake.md describes
// it.
//
// A hello travels in an echo, so another implementation shows itself by sending it back. Each life of a QP
// has a nonce that goes only to the peer's known addresses. A hello that repeats it is therefore fresh and
// the peer's, wherever it comes from. Nothing is exchanged until something depends on it.
#pragma once

#include <vector>

#include "transport/metaroce/planes.hpp"

namespace metaroce::protocol {

// What a QP remembers through its resets.
class Lives {
 public:
  // Begins a life, and returns its number; 0 if this peer has had none before. `counts_all`: 0 only for
  // the very first, as MRC needs, whose packets do not name their source.
  uint32_t begin(uint32_t peer, bool counts_all);

  // What the latest life found its peer to be.
  wire::Address address;
  uint32_t peer = 0;
  Agreement::Verdict verdict = Agreement::Verdict::pending;

 private:
  uint32_t count_ = 0;
  std::array<uint32_t, 8> recent_{};  // The peers of the latest lives.
};

// Whether packets with this source may be from some life of that QP.
constexpr bool may_be_life_of(uint32_t number, uint32_t source) {
  return source == number || (source >> 24 != 0 && ((source ^ number) & 0xFF0000) == 0);
}

// The answer to a hello for a QP that cannot pair with its sender, or not yet.
void refuse_hello(const wire::Base& base, const wire::Hello& hello, const wire::Route& route, Output& output);

class Handshake {
 public:
  Handshake(Context& context, const Planes& planes, Lives& lives);

  // Whether an RC QP takes packets from this address.
  bool knows(const wire::Address& address) const {
    return address == planes_.path(0).remote || also_knows(address);
  }
  // The source QP in packets of the peer's present life.
  uint32_t peer_source() const { return peer_source_; }
  // Whether the peer has answered as only one of ours does, though it may not be ready.
  bool has_met_ours() const { return peer_is_ours_; }
  // The peer is connected to us for the second time, and its packets cannot say which time they are from.
  bool has_ambiguous_packets() const { return is_repeat_ && life_ == 0; }
  // A packet of that life has been taken, so no other can take its place.
  void commit() { is_committed_ = true; }
  // A packet was turned away that a hello may explain.
  void ask_for_life() { has_question_ |= !is_committed_; }
  void ask_for_addresses() { has_question_ = wants_all_paths_ = true; }

  enum class News : uint8_t { none, opened, not_ready };
  News receive(const wire::Control& control, const wire::Hello& hello, const wire::Route& route,
               Output& output);

  // Whether `transmit` can have nothing to do.
  bool is_over() const { return is_settled() && !has_question_; }
  // `is_needed`: work waits for the verdict. `is_sending`: data follows.
  News transmit(Output& output, bool is_needed, bool is_sending);
  Time next_question() const { return ask_at_; }

 private:
  using Verdict = Agreement::Verdict;

  bool is_settled() const {
    return context_.agreement.is_ours() || context_.agreement.verdict == Verdict::foreign;
  }
  bool also_knows(const wire::Address& address) const;
  bool may_pair_with(const wire::Hello& hello) const;
  News conclude(Verdict verdict);
  void send(wire::ControlType type, uint64_t echo, const wire::Path& path, Output& output);
  void send_on_all_paths(wire::ControlType type, uint64_t echo, Output& output);

  Context& context_;
  const Planes& planes_;
  Lives& lives_;
  const uint64_t nonce_;
  uint32_t life_;
  const bool is_repeat_;

  uint64_t peer_nonce_ = 0;
  uint32_t peer_life_ = 0;
  uint32_t peer_source_;
  std::vector<wire::Address> confirmed_;  // Its addresses, beyond those of our paths.
  bool is_committed_ = false;
  bool peer_is_ours_ = false;  // Though perhaps not ready.

  bool has_question_ = false;
  bool wants_all_paths_ = false;
  uint32_t questions_ = 0;
  Time ask_at_ = Time::min();
};

}  // namespace metaroce::protocol
