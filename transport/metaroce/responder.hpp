// A tag's responder: places packets, and completes messages in order (§3.3, §5.5).
//
// The specification places each packet as it arrives. On an RC QP, one that comes before an earlier message
// is whole waits in the reorder pool, unless its region has relaxed ordering.
#pragma once

#include <optional>

#include "transport/metaroce/context.hpp"
#include "transport/metaroce/inbound.hpp"
#include "transport/metaroce/receive_queue.hpp"
#include "transport/metaroce/responses.hpp"
#include "transport/metaroce/write_order.hpp"

namespace metaroce::protocol {

class Responder {
 public:
  Responder(Context& context, TagHost& host, ReceiveQueue::Source source)
      : context_(context),
        host_(host),
        receives_(host, source),
        responses_(context, cut_, host),
        order_(cut_, host, messages_) {}

  void start_at(wire::Msn msn, wire::Csn csn);
  void set_unordered(bool unordered) { unordered_ = unordered; }
  ReceiveQueue& receives() { return receives_; }
  Responses& responses() { return responses_; }
  // For a message that has come by another transport. Open messages here keep their places in the queue.
  std::optional<uint64_t> withdraw_receive() {
    return messages_.empty() ? receives_.withdraw() : std::nullopt;
  }

  // Takes a request's packet that is new to its flow. The answer is `in_order` if it was taken, and
  // `out_of_order` if it must count as lost.
  wire::AckStatus receive(wire::Opcode opcode, const wire::Data& data);
  // What a request gets once the tag is in error.
  wire::AckStatus answer_in_error(wire::Msn msn) const;
  bool has_fault() const { return fault_.has_value(); }
  // The message that a NAK names, in answer to a packet of this one.
  wire::Msn offender(wire::Msn msn) const { return names_later(msn) ? fault_->msn : msn; }
  wire::Msn cdmsn() const {
    return (fault_ && fault_->found_by ? *fault_->found_by : first_ + delivered_) - 1;
  }
  // Until the first message has been seen, how far this one is from it. From then on 0.
  uint16_t lead_on_first(wire::Msn msn) const { return has_begun_ ? 0 : msn - first_; }
  bool awaits_verdict() const {
    return doubts_end_ && context_.agreement.verdict == Agreement::Verdict::pending;
  }

  // Delivers and completes what can be. Returns why the tag must now fail, if it must.
  std::optional<Failure> advance();
  void flush();
  void clear();

  Time deadline() const { return guess_end_at_; }
  void expire();
  void trim();

 private:
  // The first message that cannot be carried out. Those before it still are.
  struct Fault {
    wire::Msn msn;
    wire::AckStatus nak;
    Status status;  // For its receive, if it has one.
    // It may have been acknowledged while it waited. Then the packet of this earlier message, which brought
    // its turn, is not acknowledged, or the requester would take both for done.
    std::optional<wire::Msn> found_by;
    bool is_fatal = false;  // That earlier message has a response, which must not leave either.
  };

  wire::AckStatus open(uint32_t index, wire::Opcode opcode, const wire::Data& data);
  // These return false if the packet came early, and there is no room for it.
  bool take(uint32_t index, wire::Opcode opcode, const wire::Data& data);
  bool take_send(uint32_t index, wire::Opcode opcode, const wire::Data& data);
  bool take_write(uint32_t index, wire::Opcode opcode, const wire::Data& data);
  bool hold(uint32_t index, uint32_t posn, wire::Bytes payload);
  void place(uint32_t index, uint32_t posn, wire::Bytes payload);
  bool is_early(uint32_t index) const { return index != delivered_ && orders_writes(); }
  bool allows(uint64_t length) const;
  bool is_relaxed(const ScatterList& list) const;
  bool names_later(wire::Msn msn) const {
    return fault_ && fault_->found_by == msn && context_.agreement.is_ours();
  }
  bool trusts_unmarked_end();
  void take_read_or_atomic(uint32_t index, const wire::Data& data);
  void fault(uint32_t index, wire::AckStatus nak, Status status);
  // An invalid request. It returns true, since the packet has had its answer.
  bool reject(uint32_t index, Status status = Status::remote_invalid_request);
  bool is_faulty(uint32_t index) const { return fault_ && first_ + index >= fault_->msn; }

  bool has_arrived(uint32_t index);
  void deliver(uint32_t index);
  void answer_read(uint32_t index);
  void retire();
  void report(uint32_t index);
  bool orders_writes() const { return context_.keeps_rc_order() && !unordered_; }

  Context& context_;
  TagHost& host_;
  Segmentation cut_;  // By the requester's MTU, if it had told us that before the open messages began.
  InboundQueue messages_;
  ReceiveQueue receives_;
  Responses responses_;
  WriteOrder order_;
  wire::Msn first_;         // That of the oldest message that is not complete.
  uint32_t delivered_ = 0;  // How many from there on are in memory, or executed.
  std::optional<Fault> fault_;
  bool unordered_ = false;

  bool has_begun_ = false;
  std::optional<wire::Msn> arriving_;  // The message whose packet is being taken.

  // A peer without Send Last ends a send with a short packet or a full buffer (§8.8.3). From any other peer
  // these mean a smaller MTU, or too long a message. One of ours says which it is, and for others a wait
  // tells.
  bool doubts_end_ = false;
  bool peer_omits_last_ = false;
  bool peer_has_marked_last_ = false;
  Time guess_end_at_ = never;
};

}  // namespace metaroce::protocol
