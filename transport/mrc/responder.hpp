// The responder: tracks PSNs, places Writes, and answers with SACKs, NACKs and transport ACKs (§6.3, §7.5).
//
// MRC places each packet as it arrives. Programs written for RC count on more, so by default a packet waits
// in the reorder pool if it belongs to a later message, or holds the last bytes of its own.
#pragma once

#include "transport/core/ring.hpp"
#include "transport/mrc/context.hpp"
#include "transport/mrc/unreported.hpp"

namespace metaroce::mrc {

class Responder {
 public:
  Responder(Context& context, Psn first)
      : context_(context), expected_(first), entropy_(context.nic.next_entropy++) {}

  void receive(const Bth& bth, const Write& write, size_t size, const wire::Route& route, Output& output);
  void receive_trimmed(const Bth& bth, const Write& write, bool is_last_hop, const wire::Route& route,
                       Output& output);
  void receive(const Bth& bth, const Probe& probe, const wire::Route& route, Output& output);
  // After each run of packets that came together.
  void send_due_sack(Output& output);

  // Finishes what has waited for a receive, and sends the transport ACK that is due.
  void serve(Output& output);
  // The next `serve` sends the parting acks too.
  void part() { is_parting_ |= std::exchange(has_news_, false); }
  bool awaits_receive() const { return starved_since_ != never; }
  Time deadline() const;

  // Why the QP must fail, if it must.
  std::optional<Failure> failure() const;
  // From now on every new request gets a NAK.
  void stop();
  void trim() { slots_.trim(); }

 private:
  struct Slot {
    enum class State : uint8_t { missing, held, placed, faulty };

    HeldPackets held;
    uint64_t address = 0;
    uint32_t key = 0;
    uint32_t length = 0;
    uint32_t immediate = 0;
    Opcode opcode{};
    State state = State::missing;
    uint8_t nak = 0;
    bool solicited = false;
  };

  bool has(int32_t offset) const {
    return offset < 0 ||
           (std::cmp_less(offset, slots_.size()) && slots_[offset].state != Slot::State::missing);
  }
  Slot& slot_at(uint32_t offset);
  bool admits(const Bth& bth, const Write& write, Output& output);
  bool take(uint32_t offset, const Bth& bth, const Write& write);
  bool is_sound(Opcode opcode, const Write& write) const;
  bool may_place(uint32_t offset, const Slot& slot, size_t size) const;
  void place(Slot& slot, wire::Bytes payload);
  void advance();
  bool complete(const Slot& slot);
  void fail(uint8_t nak);

  void note(const Bth& bth, const Write& write, Output& output);
  Reflection reflect(std::optional<uint16_t> timestamp) const;
  wire::Route way_back() const;
  void send_ack(const Ack& ack, const wire::Route& route, Output& output);
  void send_sack(Sack sack, Psn top, bool is_resent, Output& output);
  void send_nack(const Bth& bth, const Write& write, Nack::Reason reason, Output& output);

  Context& context_;
  ReorderShare share_{context_.nic.reorder_pool};
  Psn expected_;             // All before this have been carried out.
  Ring<Slot> slots_;         // From there to the highest PSN that has arrived.
  uint32_t gapless_ = 0;     // Of those, how many have arrived before the first hole,
  uint32_t arrived_ = 0;     // how many in all,
  uint32_t immediates_ = 0;  // and how many with an immediate.
  uint32_t msn_ = 0;
  uint64_t received_bytes_ = 0;

  // The message whose turn it is, once its first packet has been placed.
  uint32_t packets_left_ = 0;
  uint64_t message_end_ = 0;

  std::optional<uint8_t> nak_;
  bool is_stopped_ = false;
  Time starved_since_ = never;

  wire::Route route_;  // Of the latest packets.
  // Of the answers. It changes when they seem not to arrive. One of ours says so, with a probe that has the
  // ack request bit.
  uint16_t entropy_;
  bool has_begun_ = false;
  bool owes_ack_ = false;
  bool has_news_ = false;  // Since the last parting acks.
  bool is_parting_ = false;

  // What the next SACK is to tell.
  Bth trigger_;
  std::optional<uint16_t> timestamp_;
  Unreported unreported_;
  uint32_t unreported_bytes_ = 0;
  bool has_seen_trim_ = false;  // So the packet that asked for an ack may not come.
  bool owes_sack_ = false;
  bool owes_sack_when_gapless_ = false;
};

}  // namespace metaroce::mrc
