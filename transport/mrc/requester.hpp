// The send queue: cuts Writes into packets, and completes them in order (§6.2).
#pragma once

#include "transport/core/ring.hpp"
#include "transport/mrc/context.hpp"

namespace metaroce::mrc {

// One packet of a message. Nothing else is kept for a resend.
struct Piece {
  uint64_t message = 0;
  uint32_t index = 0;
};

class Requester {
 public:
  explicit Requester(Context& context) : context_(context) {}

  // The caller fills every part of the entry that `prepare` gives, with a Write, and then posts it.
  SendWork& prepare() { return queue_.spare().work; }
  void post();

  bool ready() const;
  Piece take();
  // Whether the piece is still to be carried out.
  bool holds(Piece piece) const { return piece.message >= head_ && piece.message < first_failed_; }
  // Returns the size of the payload.
  uint32_t describe(Piece piece, Bth& bth, Write& write) const;
  bool fill(Piece piece, const Unsealed& unsealed);

  // The responder has carried out this piece, and all before it.
  void acknowledged(Piece piece);
  // Stops at this message, which completes in error once those before it have completed.
  void fail(uint64_t message, Status status);
  void fail_oldest(Status status) { fail(head_, status); }
  // Whether the oldest has completed in error. Then `flush` must follow.
  bool has_failed() const { return has_failed_; }
  void flush();

  Time deadline() const;
  bool is_idle() const { return queue_.empty(); }
  // No request that has started is unfinished.
  bool is_drained() const { return queue_.empty() || queue_.front().taken == 0; }
  void trim() { queue_.trim(); }

 private:
  struct Entry {
    SendWork work;
    uint32_t length = 0;
    uint32_t packets = 0;
    uint32_t taken = 0;
    uint16_t rqmsn = 0;
  };

  Entry& at(uint64_t message) { return queue_[message - head_]; }
  const Entry& at(uint64_t message) const { return queue_[message - head_]; }
  uint64_t end() const { return head_ + queue_.size(); }
  void complete(Status status);
  void complete_if_failed();

  Context& context_;
  Ring<Entry> queue_;
  uint64_t head_ = 1;  // The message at the front of the queue, which is also its MSN,
  uint64_t next_ = 1;  // and the first with a packet never sent.
  uint64_t first_failed_ = UINT64_MAX;
  Time head_since_;
  uint32_t immediates_ = 0;  // Under way (§6.3.3).
  uint16_t rqmsn_ = 0;
  bool has_failed_ = false;
};

}  // namespace metaroce::mrc
