// A tag's responder: places each packet as it arrives, and completes messages in order (§3.3, §5.5).
#pragma once

#include <optional>

#include "transport/core/context.hpp"
#include "transport/core/inbound.hpp"
#include "transport/core/receive_queue.hpp"
#include "transport/core/responses.hpp"
#include "transport/core/write_order.hpp"

namespace metaroce::core {

class Responder {
 public:
  Responder(Context& context, TagHost& host, ReceiveQueue::Source source)
      : context_(context),
        host_(host),
        receives_(host, source),
        responses_(context, host),
        order_(context, host, messages_) {}

  void start_at(wire::Msn msn, wire::Csn csn);
  void set_unordered(bool unordered) { unordered_ = unordered; }
  ReceiveQueue& receives() { return receives_; }
  Responses& responses() { return responses_; }

  // Takes a request's packet that is new to its flow. The answer is `in_order` if it was taken.
  wire::AckStatus receive(wire::Opcode opcode, const wire::Data& data);
  // What a request gets once the tag is in error.
  wire::AckStatus answer_in_error(wire::Msn msn) const;
  bool has_fault() const { return fault_.has_value(); }
  wire::Msn cdmsn() const { return first_ + delivered_ - 1; }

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
  };

  wire::AckStatus open(uint32_t index, wire::Opcode opcode, const wire::Data& data);
  void take(uint32_t index, wire::Opcode opcode, const wire::Data& data);
  void take_send(uint32_t index, wire::Opcode opcode, const wire::Data& data);
  void take_write(uint32_t index, wire::Opcode opcode, const wire::Data& data);
  void take_read_or_atomic(uint32_t index, const wire::Data& data);
  void fault(uint32_t index, wire::AckStatus nak, Status status);
  bool is_faulty(uint32_t index) const { return fault_ && first_ + index >= fault_->msn; }

  bool has_arrived(uint32_t index);
  void deliver(uint32_t index);
  void answer_read(uint32_t index);
  void retire();
  void report(uint32_t index);
  bool orders_writes() const { return context_.keeps_rc_order() && !unordered_; }

  Context& context_;
  TagHost& host_;
  InboundQueue messages_;
  ReceiveQueue receives_;
  Responses responses_;
  WriteOrder order_;
  wire::Msn first_;         // That of the oldest message that is not complete.
  uint32_t delivered_ = 0;  // How many from there on are in memory, or executed.
  std::optional<Fault> fault_;
  bool unordered_ = false;

  // A peer without Send Last ends a send by filling the buffer (§8.8.3), but from any other peer a full
  // buffer means that too much is coming. The first time, a short wait tells them apart.
  bool peer_omits_last_ = false;
  Time guess_end_at_ = never;
};

}  // namespace metaroce::core
