// The answers that a tag owes to reads and atomics. They are sent reliably, like any data, which is
// why an atomic is executed only once whatever is lost.
#pragma once

#include "transport/core/ring.hpp"
#include "transport/metaroce/context.hpp"
#include "transport/metaroce/outbox.hpp"

namespace metaroce::protocol {

class Responses final : public Outbox {
 public:
  Responses(Context& context, const Segmentation& cut, Memory& memory)
      : context_(context), cut_(cut), memory_(memory) {}

  // Returns a ticket for `is_acknowledged`.
  uint64_t add_read(wire::Msn msn, const wire::Reth& source);
  // So that this many additions cannot fail.
  void make_room(uint32_t count) { queue_.reserve(queue_.size() + count); }
  void add_atomic(wire::Msn msn, uint64_t original);

  bool ready() const override { return !broken_ && (!returned_.empty() || next_ < head_ + queue_.size()); }
  Piece take() override;
  bool holds(Piece piece) const override { return piece.message >= head_; }
  void describe(Piece piece, Draft& draft) const override;
  bool fill(Piece piece, const Unsealed& unsealed) override;
  void give_up(Piece /*piece*/) override { broken_ = true; }
  void acknowledged(Piece piece) override;
  uint64_t backlog() const override { return backlog_ + returned_.size(); }

  bool is_acknowledged(uint64_t ticket) const { return ticket < head_ || at(ticket).unacknowledged == 0; }
  bool is_idle() const { return queue_.empty(); }
  // Memory that was being read is gone.
  bool is_broken() const { return broken_; }
  void clear();
  void trim() { queue_.trim(); }

 private:
  struct Entry {
    wire::Reth source;
    uint64_t original = 0;
    uint32_t taken = 0;
    uint32_t unacknowledged = 0;
    wire::Msn msn;
    bool is_atomic = false;
  };

  const Entry& at(uint64_t message) const { return queue_[message - head_]; }
  uint64_t add(Entry entry);

  Context& context_;
  const Segmentation& cut_;
  Memory& memory_;
  Ring<Entry> queue_;
  uint64_t head_ = 0;
  uint64_t next_ = 0;
  uint64_t backlog_ = 0;
  bool broken_ = false;
};

}  // namespace metaroce::protocol
