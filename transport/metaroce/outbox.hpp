// Where the reliability layer gets its packets. Each tag has two outboxes: requests and responses.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <queue>
#include <vector>

#include "transport/core/memory.hpp"
#include "transport/metaroce/packets.hpp"

namespace metaroce::protocol {

// A packet of an outbox. Nothing is copied for a resend: the packet is made again from this.
struct Piece {
  uint64_t message = 0;  // Counts the outbox's messages, and never wraps.
  uint32_t posn = 0;

  bool operator>(const Piece& other) const {
    return message != other.message ? message > other.message : posn > other.posn;
  }
};

// A packet's headers above the reliability layer.
struct Draft {
  wire::Opcode opcode{};
  wire::Data data;
  uint32_t payload_size = 0;

  void set_posn(uint32_t posn) {
    data.meth.posn = posn;
    data.posn_high = posn >> 16;
  }
};

class Outbox {
 public:
  // Whether a piece may start now, and which.
  virtual bool ready() const = 0;
  virtual Piece take() = 0;

  // False once the piece's message has finished or failed. The rest are for pieces that it holds.
  virtual bool holds(Piece piece) const = 0;
  virtual void describe(Piece piece, Draft& draft) const = 0;
  // Finishes the packet. False: the memory is gone, and `give_up` then fails the message.
  virtual bool fill(Piece piece, const Unsealed& unsealed) = 0;
  virtual void give_up(Piece piece) = 0;
  virtual void acknowledged(Piece piece) = 0;
  // The peer has not taken the piece, and never will under that FSN.
  virtual void give_back(Piece piece) { returned_.push(piece); }

  // Packets that have not been sent yet, roughly.
  virtual uint64_t backlog() const = 0;

 protected:
  ~Outbox() = default;

  Piece take_returned() {
    const Piece piece = returned_.top();
    returned_.pop();
    return piece;
  }

  // Oldest first.
  std::priority_queue<Piece, std::vector<Piece>, std::greater<>> returned_;
};

}  // namespace metaroce::protocol
