// A tag's send queue: cuts work into packets, takes in responses, and completes in order (chapter 3).
#pragma once

#include <optional>

#include "transport/core/arrivals.hpp"
#include "transport/core/ring.hpp"
#include "transport/metaroce/context.hpp"
#include "transport/metaroce/outbox.hpp"

namespace metaroce::protocol {

// How far apart the messages in progress on one tag may be, well within half the MSN space.
constexpr uint32_t max_open_messages = 1U << 14;

class Requester final : public Outbox {
 public:
  Requester(Context& context, TagHost& host) : context_(context), host_(host) {}

  void start_at(wire::Msn msn, wire::Csn csn);
  void set_unordered(bool unordered) { unordered_ = unordered; }

  // The caller fills every part of the entry that `prepare` gives, and then posts it.
  SendWork& prepare() { return queue_.spare().work; }
  void post();

  bool ready() const override;
  Piece take() override;
  bool holds(Piece piece) const override { return piece.message >= head_ && piece.message < first_failed_; }
  void describe(Piece piece, Draft& draft) const override;
  bool fill(Piece piece, const Unsealed& unsealed) override;
  void give_up(Piece piece) override { fail(piece.message, Status::local_protection); }
  void acknowledged(Piece piece) override;
  void give_back(Piece piece) override;
  uint64_t backlog() const override { return backlog_ + returned_.size(); }

  // An ack with news of this tag says that all up to `cdmsn` is delivered, whatever became of the acks of
  // other flows (§4.2.4).
  void delivered(wire::Msn cdmsn);
  // A BRNR: the tag waits, and then tries with one packet (§4.10).
  // `cdmsn` is that of the ack, if it is for this tag.
  void refused(Piece piece, Duration backoff, std::optional<wire::Msn> cdmsn);
  // An RNR-Cancel.
  void resume(wire::Csn posted);
  // Stops at this message, which completes in error once those before it have completed.
  void fail(uint64_t message, Status status);
  void fail_oldest(Status status);
  // The peer has carried out all before this message, and then found that it cannot carry out this one.
  void fail_delivered(wire::Msn msn, Status status);
  // False: no request is waiting for this response.
  bool take_response(wire::Opcode opcode, const wire::Data& data);

  // Completes what can be. False: a request has completed in error.
  [[nodiscard]] bool retire();
  void flush();
  // Forgets everything without completing it.
  void clear();

  Time deadline() const;
  void expire();
  void trim();

  wire::Msn msn_of(Piece piece) const {
    return at(piece.message).msn + at(piece.message).part_of(piece.posn);
  }
  // Whether an ack's CDMSN claims a message that was never sent (§4.2.3).
  bool is_unsent(wire::Msn msn) const { return has_sent_ && msn >= next_msn_; }
  bool awaits_response() const { return !awaited_.empty(); }
  // Whether the next request cannot start until the handshake has told what the peer is.
  bool awaits_verdict() const {
    return next_ < std::min(end(), first_failed_) && at(next_).packets != 0 && at(next_).taken == 0 &&
           needs_verdict(at(next_));
  }
  bool awaits_receive() const { return hold_ != Hold::none; }
  bool is_idle() const { return queue_.empty(); }
  // No request that has started is unfinished.
  bool is_drained() const { return queue_.empty() || (next_ == head_ && queue_.front().taken == 0); }

 private:
  struct Entry {
    SendWork work;
    Arrivals response;
    wire::Msn msn;
    wire::Csn csn;
    uint32_t length = 0;
    uint32_t packets = 0;
    uint32_t taken = 0;
    uint32_t acknowledged = 0;
    bool has_response = false;
    bool reported = false;
    // Above 1, it is too long for the peer, and goes as that many messages. Each has an MSN of its own.
    uint8_t parts = 1;
    bool swaps_first_packets = false;

    bool is_done() const {
      return has_response ? response.complete() : packets != 0 && acknowledged >= packets;
    }
    uint32_t part_of(uint32_t posn) const {
      return parts == 1 ? 0 : has_response ? posn : posn / wire::max_message_packets;
    }
    wire::Msn last_msn() const { return msn + parts - 1; }
  };
  enum class Hold : uint8_t { none, waiting, probe_due, probing };
  static constexpr uint64_t no_failure = UINT64_MAX;

  Entry& at(uint64_t message) { return queue_[message - head_]; }
  const Entry& at(uint64_t message) const { return queue_[message - head_]; }
  uint64_t end() const { return head_ + queue_.size(); }

  bool may_start(const Entry& entry) const;
  bool overtakes_atomic(const Entry& entry) const;
  bool may_go_on(const Entry& entry) const;
  bool is_long(const Entry& entry) const { return entry.response.expected() > wire::max_message_packets; }
  bool needs_verdict(const Entry& entry) const;
  bool fences_writes() const { return context_.keeps_rc_order() && !context_.agreement.orders_writes; }
  void start(Entry& entry);
  Piece take_new();
  bool carry_out(const SendWork& work);
  bool excuse(wire::Msn msn) noexcept;
  void finished(uint64_t message);
  void report(Entry& entry, Status status);
  void set_hold(Hold hold);
  void recount_reads();

  Context& context_;
  TagHost& host_;
  Ring<Entry> queue_;
  uint64_t head_ = 0;  // The message at the front of the queue,
  uint64_t next_ = 0;  // the first with a packet never sent,
  uint64_t first_failed_ = no_failure;
  uint64_t stores_end_ = 0;  // One past the latest that has started and changes the peer's memory.
  uint64_t backlog_ = 0;
  Time head_since_;
  wire::Msn next_msn_;
  wire::Csn next_csn_;
  bool has_sent_ = false;
  bool unordered_ = false;

  Ring<uint64_t> awaited_;          // Reads and atomics under way, from the oldest unfinished one.
  std::vector<wire::Msn> excused_;  // Empty writes that have completed ahead of their responses.
  uint32_t reads_ = 0;
  uint32_t reads_counted_ = 0;

  Hold hold_ = Hold::none;
  uint64_t held_message_ = 0;
  Time hold_until_;
  Time refused_since_ = never;
  uint32_t refusals_ = 0;
  // After a BRNR, the last CSN that is thought to have a receive. A later message tries with one packet, and
  // each success in a row doubles how many more are taken on trust.
  std::optional<wire::Csn> credit_;
  uint32_t trusted_ = 0;
};

}  // namespace metaroce::protocol
