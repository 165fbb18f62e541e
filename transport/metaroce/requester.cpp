#include "transport/metaroce/requester.hpp"

#include <algorithm>
#include <utility>

namespace metaroce::protocol {
namespace {

using wire::Opcode;

constexpr uint8_t endless_rnr_retry = 7;
// Empty reads cost the responder no more than any message, so `max_reads` does not bind them.
constexpr uint32_t max_empty_reads = 255;
constexpr uint32_t most_trusted = 255;

bool consumes_receive(const Request& request) {
  return request.operation == Operation::send || request.has_immediate;
}

Opcode send_opcode(const Request& request, bool is_last, bool marks_last) {
  if (!is_last) return Opcode::send;
  if (request.has_immediate) return Opcode::send_last_immediate;
  if (request.invalidates) return Opcode::send_last_invalidate;
  return marks_last ? Opcode::send_last : Opcode::send;
}

}  // namespace

void Requester::start_at(wire::Msn msn, wire::Csn csn) {
  next_msn_ = msn;
  next_csn_ = csn;
}

void Requester::post() {
  Entry& entry = queue_.spare();
  const Request& request = entry.work.request;
  const Operation operation = request.operation;
  const uint64_t length = entry.work.list.length() + entry.work.inline_data.size();
  const bool is_local = operation == Operation::bind || operation == Operation::invalidate;
  // The wire has no empty write (§8.2.3). An empty read has the same effect, and proves the peer alive too.
  const bool is_empty_write = operation == Operation::write && length == 0 && !request.has_immediate;

  entry.has_response = operation == Operation::read || is_atomic(operation) || is_empty_write;
  entry.length = length;
  entry.packets = is_local ? 0 : entry.has_response ? 1 : context_.packets_in(length);
  entry.taken = entry.acknowledged = 0;
  entry.reported = false;
  entry.response.reset();
  entry.response.expect(context_.packets_in(length));
  entry.parts = 1;
  entry.csn = next_csn_;
  if (consumes_receive(request)) ++next_csn_;
  const bool needs_order = entry.packets > 1 || (!queue_.empty() && operation != Operation::send);
  if ((context_.is_rc && needs_order) || (context_.is_rc && !context_.profile.send_last) || is_long(entry)) {
    context_.agreement.is_useful = true;
  }

  if (queue_.empty()) head_since_ = context_.now;
  queue_.push();
  backlog_ += entry.packets;
  const bool fits = is_atomic(operation) ? length == sizeof request.operand : length <= max_message_size;
  if (request.status != Status::success || !fits) {
    fail(end() - 1, request.status != Status::success ? request.status : Status::local_length);
  }
}

bool Requester::ready() const {
  if (hold_ == Hold::waiting || hold_ == Hold::probing) return false;
  if (!returned_.empty()) return true;
  return next_ < std::min(end(), first_failed_) &&
         (at(next_).taken != 0 ? may_go_on(at(next_)) : may_start(at(next_)));
}

// Only a peer of ours can take a long send, or report the whole length of a long message with an immediate.
bool Requester::needs_verdict(const Entry& entry) const {
  const Agreement& agreement = context_.agreement;
  return !agreement.is_open || (agreement.verdict == Agreement::Verdict::pending && is_long(entry) &&
                                consumes_receive(entry.work.request));
}

bool Requester::may_start(const Entry& entry) const {
  if (context_.attributes.paused || next_ - head_ >= max_open_messages) return false;
  const Operation operation = entry.work.request.operation;
  if (entry.packets == 0 || needs_verdict(entry)) return false;
  if (operation == Operation::send && is_long(entry) && !context_.agreement.is_ours()) return false;
  // A peer that has not said that it keeps RC's order places writes, and answers reads, as they arrive.
  const bool is_unordered =
      (operation == Operation::write || operation == Operation::read) && entry.length != 0;
  if (fences_writes() && is_unordered && stores_end_ > head_) return false;
  // MetaRoCE's fence waits for everything (§3.1). RC's needs only the reads and atomics.
  if (entry.work.request.fence && (context_.keeps_rc_order() ? reads_ != 0 : next_ != head_)) return false;
  if (!entry.has_response) return reads_ == 0 || !context_.keeps_rc_order() || !overtakes_atomic(entry);
  const uint32_t limit = entry.length == 0 ? max_empty_reads : context_.attributes.max_reads;
  return context_.reads_requested < std::max(limit, 1U);
}

bool Requester::may_go_on(const Entry& entry) const {
  if (entry.has_response) return entry.response.count() >= entry.taken * wire::max_message_packets;
  // So that the last byte shows last.
  const bool is_end_of_write =
      entry.taken + 1 == entry.packets && entry.work.request.operation == Operation::write;
  return !is_end_of_write || !fences_writes() || entry.acknowledged == entry.taken;
}

// A write is placed on arrival, while an atomic waits for its turn.
bool Requester::overtakes_atomic(const Entry& entry) const {
  const Request& write = entry.work.request;
  if (write.operation != Operation::write) return false;
  for (uint32_t i = 0; i < awaited_.size(); ++i) {
    const Entry& earlier = at(awaited_[i]);
    const uint64_t target = earlier.work.request.remote_address;
    if (is_atomic(earlier.work.request.operation) && !earlier.is_done() &&
        target < write.remote_address + entry.length && write.remote_address < target + earlier.length) {
      return true;
    }
  }
  return false;
}

Piece Requester::take() {
  const Piece piece = returned_.empty() ? take_new() : take_returned();
  if (hold_ == Hold::probe_due) ++context_.counters.brnr_probes;
  const auto lacks_credit = [&] {
    const Entry& entry = at(piece.message);
    return consumes_receive(entry.work.request) && *credit_ < entry.csn && entry.acknowledged == 0;
  };
  if (hold_ == Hold::probe_due || (credit_ && holds(piece) && lacks_credit())) {
    held_message_ = piece.message;
    set_hold(Hold::probing);
  }
  return piece;
}

Piece Requester::take_new() {
  Entry& entry = at(next_);
  if (entry.taken == 0) start(entry);
  const Piece piece{next_, entry.swaps_first_packets && entry.taken < 2 ? 1 - entry.taken : entry.taken};
  --backlog_;
  if (++entry.taken == entry.packets) ++next_;
  return piece;
}

void Requester::start(Entry& entry) {
  const Operation operation = entry.work.request.operation;
  const bool is_ours = context_.agreement.is_ours();
  if (entry.has_response) {
    awaited_.push() = next_;
    ++reads_;
    recount_reads();
  }
  if (is_long(entry) && !is_ours) {
    entry.parts = (entry.response.expected() - 1) / wire::max_message_packets + 1;
    if (entry.has_response) backlog_ += (entry.packets = entry.parts) - 1;
  }
  // A peer with a larger MTU would take the first packet for the whole message, unless it has seen the
  // second.
  entry.swaps_first_packets = operation == Operation::send && entry.packets > 1 && context_.is_rc && !is_ours;
  if (operation != Operation::read && entry.length != 0) stores_end_ = next_ + 1;
  entry.msn = next_msn_;
  next_msn_ = next_msn_ + entry.parts;
  has_sent_ = true;
}

void Requester::describe(Piece piece, Draft& draft) const {
  const Entry& entry = at(piece.message);
  const Request& request = entry.work.request;
  const bool is_last = piece.posn + 1U == entry.packets;

  wire::Data& data = draft.data;
  const uint32_t part = entry.part_of(piece.posn);
  const bool has_immediate = request.has_immediate && part + 1 == entry.parts;
  data.meth.msn = entry.msn + part;
  draft.set_posn(entry.has_response ? 0 : piece.posn - part * wire::max_message_packets);
  data.meth.csn = entry.csn;
  data.meth.solicited = request.solicited && context_.is_rc && is_last && consumes_receive(request);
  data.reth = {request.remote_address, request.remote_key, entry.length};
  if (entry.parts != 1) {
    const uint64_t part_size = context_.offset_of(wire::max_message_packets);
    data.reth.address += part * part_size;
    data.reth.length = std::min(part_size, entry.length - part * part_size);
  }
  data.immediate = request.immediate;
  data.operand = request.operand;
  data.compare = request.operation == Operation::compare_swap ? request.compare : 0;
  draft.payload_size = entry.has_response ? 0 : context_.payload_size(entry.length, piece.posn);

  if (is_atomic(request.operation)) {
    draft.opcode = request.operation == Operation::fetch_add ? Opcode::fetch_add : Opcode::compare_swap;
  } else if (entry.has_response) {
    draft.opcode = has_immediate ? Opcode::read_immediate : Opcode::read;
  } else if (request.operation == Operation::send) {
    draft.opcode = send_opcode(request, is_last, context_.profile.send_last);
  } else if (has_immediate) {
    draft.opcode = is_last ? Opcode::write_last_immediate : Opcode::write_immediate;
  } else {
    draft.opcode = Opcode::write;
  }
}

bool Requester::fill(Piece piece, const Unsealed& unsealed) {
  const SendWork& work = at(piece.message).work;
  const uint64_t offset = context_.offset_of(piece.posn);
  if (work.inline_data.empty()) return host_.gather(work.list, offset, unsealed);
  unsealed.fill(&work.inline_data[offset]);
  return true;
}

void Requester::acknowledged(Piece piece) {
  Entry& entry = at(piece.message);
  ++entry.acknowledged;
  // A receive that was found does not go away (§4.10.2).
  if ((refused_since_ != never || hold_ == Hold::probing) && piece.message == held_message_) {
    if (credit_ && *credit_ < entry.csn) {
      credit_ = entry.csn + trusted_;
      trusted_ = 2 * trusted_ + 1;
      if (trusted_ > most_trusted) credit_.reset();
    }
    refused_since_ = never;
    refusals_ = 0;
    set_hold(Hold::none);
  }
  if (!entry.has_response && entry.is_done()) finished(piece.message);
}

void Requester::delivered(wire::Msn cdmsn) {
  // A peer that starts at a later MSN than ours refuses what its CDMSN claims.
  if (hold_ != Hold::none || !returned_.empty()) return;
  for (uint64_t message = head_; message < std::min(next_, first_failed_); ++message) {
    Entry& entry = at(message);
    if (entry.is_done()) continue;
    if (cdmsn < entry.last_msn()) return;
    // A peer with a larger MTU may have delivered only the first packet.
    const bool is_send = entry.work.request.operation == Operation::send;
    if (is_send && entry.packets > 1 && context_.agreement.mtu != context_.mtu) return;
    if (entry.has_response) {
      // The peer's program knows of no response to an empty write, and may leave before it has got through.
      if (entry.work.request.operation != Operation::write || !excuse(entry.msn)) return;
      entry.response.add(0);
    }
    entry.acknowledged = entry.packets;
    finished(message);
  }
}

bool Requester::excuse(wire::Msn msn) noexcept try {
  if (excused_.size() >= max_empty_reads) return false;
  excused_.push_back(msn);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

void Requester::give_back(Piece piece) {
  Outbox::give_back(piece);
  // The probe may have been turned away for its flow, before anyone looked for a receive.
  if (hold_ == Hold::probing && piece.message == held_message_) set_hold(Hold::probe_due);
}

void Requester::refused(Piece piece, Duration backoff, std::optional<wire::Msn> cdmsn) {
  give_back(piece);
  const Entry& entry = at(piece.message);
  // The peer has ended the message short of this packet.
  const bool is_cut = cdmsn && *cdmsn >= entry.msn && entry.work.request.operation == Operation::send;
  if (is_cut && entry.acknowledged != 0) return fail(piece.message, Status::remote_invalid_request);
  if (entry.acknowledged != 0 && entry.parts == 1) return;
  if (consumes_receive(entry.work.request)) {
    if (!credit_ || *credit_ >= entry.csn) credit_ = entry.csn - 1;
    trusted_ = 0;
  }
  // Only the oldest message spends retries: on an ordered wire no later one would have been seen yet.
  const uint8_t retries = context_.attributes.rnr_retry;
  if (hold_ != Hold::waiting && piece.message == head_ && retries != endless_rnr_retry &&
      ++refusals_ > retries) {
    return fail(piece.message, Status::rnr_retry_exceeded);
  }
  if (refused_since_ == never || piece.message < held_message_) held_message_ = piece.message;
  refused_since_ = std::min(refused_since_, context_.now);
  if (context_.now >= end_of(context_.profile.brnr_limit, refused_since_)) {
    return fail(held_message_, Status::rnr_retry_exceeded);
  }
  hold_until_ = context_.now + backoff;
  set_hold(Hold::waiting);
}

void Requester::resume(wire::Csn posted) {
  if (hold_ == Hold::none) return;
  if (credit_) credit_ = posted;
  set_hold(Hold::none);
}

void Requester::set_hold(Hold hold) {
  hold_ = hold;
  recount_reads();
}

// The QP's limit on reads leaves out those of a stalled tag, which must hold up no other.
void Requester::recount_reads() {
  const uint32_t count = hold_ == Hold::none ? reads_ : 0;
  context_.reads_requested += count - std::exchange(reads_counted_, count);
}

bool Requester::take_response(Opcode opcode, const wire::Data& data) {
  if (std::erase(excused_, data.meth.msn) != 0) return true;
  uint32_t i = 0;
  const auto part_in = [&](const Entry& entry) { return static_cast<uint16_t>(data.meth.msn - entry.msn); };
  while (i < awaited_.size() && part_in(at(awaited_[i])) >= at(awaited_[i]).taken) ++i;
  if (i == awaited_.size()) return false;
  const uint64_t message = awaited_[i];
  Entry& entry = at(message);
  const uint32_t posn = context_.posn_of(data) + part_in(entry) * wire::max_message_packets;
  const bool atomic = is_atomic(entry.work.request.operation);
  if (atomic != (opcode == Opcode::atomic_response)) return false;
  if (message >= first_failed_ || entry.response.has(posn)) return true;

  const auto payload =
      atomic && posn == 0 ? std::as_bytes(std::span(&data.operand, 1))
                          : context_.payload_in(entry.length, posn, data.payload, context_.nic.hides_padding);
  if (!payload) {
    fail(message, Status::bad_response);
  } else if (!host_.scatter(entry.work.list, context_.offset_of(posn), *payload, Access::local_write)) {
    fail(message, Status::local_protection);
  } else {
    entry.response.add(posn);
    // The response shows that the request arrived, whatever became of its ack (§4.2.1).
    acknowledged({message, 0});
    if (entry.is_done()) finished(message);
  }
  return true;
}

void Requester::finished(uint64_t message) {
  Entry& entry = at(message);
  if (entry.has_response) {
    --reads_;
    recount_reads();
    while (!awaited_.empty() && at(awaited_.front()).is_done()) awaited_.pop();
  }
  if (unordered_ && !entry.work.request.completion_fence) report(entry, Status::success);
}

void Requester::fail(uint64_t message, Status status) {
  if (message < head_ || message >= std::min(end(), first_failed_)) return;
  first_failed_ = message;
  at(message).work.request.status = status;
  if (message <= held_message_) set_hold(Hold::none);
}

void Requester::fail_oldest(Status status) {
  uint64_t message = head_;
  while (message < end() && at(message).is_done()) ++message;
  fail(message, status);
}

void Requester::fail_delivered(wire::Msn msn, Status status) {
  const uint64_t stop = std::min(end(), first_failed_);
  uint64_t failed = head_;
  while (failed < stop && at(failed).taken != 0 && at(failed).last_msn() < msn) ++failed;
  for (uint64_t message = head_; message < failed; ++message) at(message).acknowledged = at(message).packets;
  // Its own NAK may have come first.
  if (failed != stop && at(failed).taken != 0) fail(failed, status);
}

bool Requester::carry_out(const SendWork& work) {
  return work.request.operation == Operation::bind ? host_.bind(work.binding)
                                                   : host_.invalidate(work.request.immediate);
}

bool Requester::retire() {
  while (!queue_.empty()) {
    Entry& entry = queue_.front();
    const bool is_local = entry.packets == 0;
    if (head_ == next_ && head_ != first_failed_ && !context_.attributes.paused) {
      const bool is_long_send =
          entry.work.request.operation == Operation::send && is_long(entry) && entry.taken == 0;
      if (is_long_send && !needs_verdict(entry) && !context_.agreement.is_ours())
        fail(head_, Status::local_length);
      if (is_local && !carry_out(entry.work)) fail(head_, Status::bind_error);
      if (is_local) ++next_;
    }
    if (head_ == first_failed_) {
      report(entry, entry.work.request.status);
      return false;
    }
    if (is_local ? head_ == next_ : !entry.is_done()) break;
    report(entry, Status::success);
    queue_.pop();
    ++head_;
    head_since_ = context_.now;
  }
  return true;
}

void Requester::report(Entry& entry, Status status) {
  if (std::exchange(entry.reported, true)) return;
  const Request& request = entry.work.request;
  host_.complete({.id = request.id,
                  .operation = request.operation,
                  .status = status,
                  .length = entry.length,
                  .signaled = request.signaled});
}

void Requester::flush() {
  for (uint32_t i = 0; i < queue_.size(); ++i) report(queue_[i], Status::flushed);
  clear();
}

void Requester::clear() {
  head_ = next_ = end();
  first_failed_ = no_failure;
  queue_.clear();
  awaited_.clear();
  excused_.clear();
  returned_ = {};
  backlog_ = reads_ = refusals_ = 0;
  refused_since_ = never;
  credit_.reset();
  has_sent_ = false;
  set_hold(Hold::none);
}

Time Requester::deadline() const {
  const bool is_timed = !is_drained() && first_failed_ != head_;
  return std::min(hold_ == Hold::waiting ? hold_until_ : never,
                  is_timed ? end_of(context_.profile.wqe_timeout, head_since_) : never);
}

void Requester::expire() {
  if (hold_ == Hold::waiting && context_.now >= hold_until_) {
    set_hold(returned_.empty() ? Hold::none : Hold::probe_due);
  }
  if (!is_drained() && context_.now >= end_of(context_.profile.wqe_timeout, head_since_)) {
    fail(head_, Status::work_timeout);
  }
}

void Requester::trim() {
  queue_.trim();
  if (queue_.empty()) awaited_.trim();
  if (returned_.empty()) returned_ = {};
}

}  // namespace metaroce::protocol
