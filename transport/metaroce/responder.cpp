#include "transport/metaroce/responder.hpp"

#include <algorithm>
#include <utility>

#include "transport/metaroce/requester.hpp"

namespace metaroce::protocol {
namespace {

using wire::AckStatus;
using wire::Opcode;

constexpr Duration wait_for_send_last = std::chrono::milliseconds(20);
// From a peer that has used Send Last, more is all but sure to come.
constexpr Duration long_wait_for_send_last = std::chrono::seconds(1);
constexpr uint32_t least_mtu = 256;

Operation operation_of(Opcode opcode) {
  switch (opcode) {
    case Opcode::write:
    case Opcode::write_immediate:
    case Opcode::write_last_immediate:
      return Operation::write;
    case Opcode::read:
    case Opcode::read_immediate:
      return Operation::read;
    case Opcode::fetch_add:
      return Operation::fetch_add;
    case Opcode::compare_swap:
      return Operation::compare_swap;
    default:
      return Operation::send;
  }
}

bool has_response(Operation operation) { return operation == Operation::read || is_atomic(operation); }

bool consumes_receive(Opcode opcode) {
  return opcode != Opcode::write && opcode != Opcode::read && !is_atomic(operation_of(opcode));
}

bool carries_immediate(Opcode opcode) {
  return opcode == Opcode::send_last_immediate || opcode == Opcode::write_last_immediate ||
         opcode == Opcode::read_immediate;
}

}  // namespace

void Responder::start_at(wire::Msn msn, wire::Csn csn) {
  first_ = msn;
  has_begun_ = false;
  receives_.start_at(csn);
}

AckStatus Responder::receive(Opcode opcode, const wire::Data& data) {
  const wire::Msn msn = data.meth.msn;
  const int index = msn - first_;
  has_begun_ = true;
  if (messages_.empty() && responses_.is_idle())
    cut_.mtu = context_.agreement.mtu != 0 ? context_.agreement.mtu : context_.mtu;
  if (index < static_cast<int>(delivered_) || index >= static_cast<int>(max_open_messages))
    return AckStatus::brnr;
  if (is_faulty(index)) return answer_in_error(msn);

  if (static_cast<uint32_t>(index) >= messages_.size() || !messages_[index].facts.is_open) {
    if (const AckStatus refusal = open(index, opcode, data); refusal != AckStatus::in_order) return refusal;
  }
  if (!take(index, opcode, data)) {
    ++context_.counters.drop_early;
    // By now such packets may fill the sender's window, and keep out the one that they wait for.
    return data.meth.timeout ? AckStatus::brnr : AckStatus::out_of_order;
  }
  if (index == static_cast<int>(delivered_)) {
    arriving_ = msn;
    advance();
    arriving_.reset();
    if (fault_ && fault_->found_by == msn) fault_->is_fatal = has_response(operation_of(opcode));
  }
  return fault_ && (fault_->msn == msn || fault_->found_by == msn) ? answer_in_error(msn)
                                                                   : AckStatus::in_order;
}

AckStatus Responder::answer_in_error(wire::Msn msn) const {
  return fault_ && fault_->msn == offender(msn) ? fault_->nak : AckStatus::operational_error;
}

AckStatus Responder::open(uint32_t index, Opcode opcode, const wire::Data& data) {
  const Operation operation = operation_of(opcode);
  const bool needs_answer = has_response(operation);
  // Those that wait for an earlier message do not count, since an HRNR would hold that message up too.
  if (needs_answer && context_.reads_served >= context_.profile.responder_reads) return AckStatus::hrnr;

  // Allocation may fail only while the packet can still count as lost.
  messages_.reserve(index + 1);
  if (needs_answer) responses_.make_room(std::max(messages_.size(), index + 1));
  if (consumes_receive(opcode) && !receives_.match(data.meth.csn)) return AckStatus::brnr;
  while (messages_.size() <= index) {
    Inbound& gap = messages_.push();
    gap.facts = {};
    gap.arrivals.reset();
    gap.tail.clear();
  }
  messages_[index].facts = {.reth = data.reth,
                            .operand = data.operand,
                            .compare = data.compare,
                            .csn = data.meth.csn,
                            .operation = operation,
                            .is_open = true,
                            .has_receive = consumes_receive(opcode)};
  return AckStatus::in_order;
}

bool Responder::take(uint32_t index, Opcode opcode, const wire::Data& data) {
  Inbound& message = messages_[index];
  Inbound::Facts& facts = message.facts;
  const Operation operation = operation_of(opcode);
  const bool agrees = operation == facts.operation && consumes_receive(opcode) == facts.has_receive &&
                      (operation == Operation::send || data.reth == facts.reth);
  if (!agrees) return reject(index);
  if (message.arrivals.has(context_.posn_of(data))) return true;

  facts.solicited |= data.meth.solicited;
  if (carries_immediate(opcode) || opcode == Opcode::send_last_invalidate) {
    facts.immediate = data.immediate;
    (carries_immediate(opcode) ? facts.has_immediate : facts.invalidates) = true;
  }
  if (operation == Operation::send) {
    if (!take_send(index, opcode, data)) return false;
  } else if (operation == Operation::write) {
    if (!take_write(index, opcode, data)) return false;
  } else {
    take_read_or_atomic(index, data);
  }

  // §3.3.2. What needs more than its data in memory still waits its turn.
  const bool may_overtake =
      unordered_ && facts.has_receive && operation != Operation::read && !facts.invalidates;
  if (may_overtake && !is_faulty(index) && has_arrived(index) && !receives_[facts.csn].completion_fence) {
    report(index);
  }
  return true;
}

bool Responder::take_send(uint32_t index, Opcode opcode, const wire::Data& data) {
  auto& [facts, arrivals, tail, held] = messages_[index];
  const uint32_t posn = context_.posn_of(data);
  const size_t size = data.payload.size();
  const bool is_marked = opcode != Opcode::send;
  const bool is_last = is_marked || size < cut_.mtu;
  const bool is_beyond_end = arrivals.expected() != 0 && posn >= arrivals.expected();
  if (is_beyond_end || size > cut_.mtu || (is_last && posn < arrivals.span())) return reject(index);

  const ScatterList& buffer = receives_[facts.csn].list;
  const uint64_t offset = cut_.offset_of(posn);
  const bool reaches_end = offset + size >= buffer.length();
  const bool is_empty_end = size == 0 && offset == buffer.length();
  const auto payload = reaches_end && !is_empty_end
                           ? cut_.payload_in(buffer.length(), posn, data.payload, context_.nic.hides_padding)
                           : data.payload;
  // Up to three bytes too many may be undisclosed padding (§5.2.5), but not from an RC peer that marks
  // its last packets, nor if they leave the packet short of a whole word.
  const bool may_be_padded = size % 4 == 0 && !(context_.is_rc && is_marked);
  if (!payload || (payload->size() != size && !may_be_padded)) return reject(index, Status::local_length);

  if (!is_early(index) || payload->empty() || is_relaxed(buffer)) {
    place(index, posn, *payload);
  } else if (!hold(index, posn, *payload)) {
    return false;
  }
  if (is_faulty(index)) return true;
  arrivals.add(posn);
  if (opcode == Opcode::send_last) {
    peer_has_marked_last_ = true;
    peer_omits_last_ = false;
  }
  if (is_last || reaches_end)
    facts.reth.length = std::max<uint32_t>(facts.reth.length, offset + payload->size());
  if (is_last) {
    arrivals.expect(posn + 1);
    const bool could_be_full = size >= least_mtu && std::has_single_bit(size);
    facts.seems_to_end = !is_marked && posn == 0 && could_be_full;
    peer_omits_last_ |= !is_marked && !could_be_full;
  } else if (reaches_end && arrivals.expected() == 0) {
    facts.seems_to_end = true;
  }
  return true;
}

bool Responder::take_write(uint32_t index, Opcode opcode, const wire::Data& data) {
  const wire::Reth& reth = data.reth;
  const uint32_t packets = cut_.packets_in(reth.length);
  const uint32_t posn = context_.posn_of(data);
  const auto payload = cut_.payload_in(reth.length, posn, data.payload, context_.nic.hides_padding);
  if (!payload || !allows(reth.length) ||
      (opcode != Opcode::write && (posn + 1 == packets) != (opcode == Opcode::write_last_immediate))) {
    return reject(index);
  }
  if (reth.length != 0) {
    // A bad key earns its NAK at once.
    const bool waits = is_early(index) && !host_.is_relaxed(reth.key) &&
                       host_.find(reth.key, reth.address, reth.length, Access::remote_write) != nullptr;
    if (!waits) {
      place(index, posn, *payload);
    } else if (!hold(index, posn, *payload)) {
      return false;
    }
    if (is_faulty(index)) return true;
  }
  messages_[index].arrivals.expect(packets);
  messages_[index].arrivals.add(posn);
  return true;
}

// Whether the peer may send a message that long.
bool Responder::allows(uint64_t length) const {
  return cut_.packets_in(length) <= wire::max_message_packets ||
         (context_.agreement.has_heard_hello && length <= max_message_size);
}

bool Responder::is_relaxed(const ScatterList& list) const {
  for (size_t i = 0; i < list.size(); ++i) {
    if (!host_.is_relaxed(list[i].key)) return false;
  }
  return true;
}

// Only a packet may bring a held one its turn, since that is where an error can still be reported.
bool Responder::hold(uint32_t index, uint32_t posn, wire::Bytes payload) {
  Inbound& message = messages_[index];
  message.arrivals.reserve(posn);
  if (message.facts.operation == Operation::write) message.tail.reserve(WriteOrder::tail_size);
  if (doubts_end_ || !message.held.push(context_.held, posn, payload)) return false;
  ++context_.counters.held_early;
  return true;
}

void Responder::place(uint32_t index, uint32_t posn, wire::Bytes payload) {
  const Inbound::Facts& facts = messages_[index].facts;
  const uint64_t offset = cut_.offset_of(posn);
  messages_[index].arrivals.reserve(posn);
  if (facts.operation == Operation::send) {
    if (!host_.scatter(receives_[facts.csn].list, offset, payload, Access::receive)) {
      fault(index, AckStatus::operational_error, Status::local_protection);
    }
    return;
  }
  const wire::Reth& reth = facts.reth;
  std::byte* const target = host_.find(reth.key, reth.address, reth.length, Access::remote_write);
  const bool placed =
      target != nullptr && (orders_writes() ? order_.place(index, target, posn, payload, index == delivered_)
                                            : host_.copy(target + offset, payload.data(), payload.size()));
  if (!placed) fault(index, AckStatus::access_error, Status::local_access);
}

void Responder::take_read_or_atomic(uint32_t index, const wire::Data& data) {
  Inbound& message = messages_[index];
  const wire::Reth& reth = data.reth;
  const bool is_read = message.facts.operation == Operation::read;
  if (data.meth.posn != 0 || !allows(reth.length)) {
    return fault(index, AckStatus::invalid_request, Status::remote_invalid_request);
  }
  if (reth.length != 0) {
    // Once the request is acknowledged no NAK can follow, so look at the memory itself too.
    const std::byte* const start = host_.find(reth.key, reth.address, reth.length,
                                              is_read ? Access::remote_read : Access::remote_atomic);
    std::byte sample{};
    if (start == nullptr || !host_.copy(&sample, start + reth.length - 1, 1)) {
      return fault(index, AckStatus::access_error, Status::local_access);
    }
  }
  // An empty read confirms the writes before it (§8.2.3), and on RC every read does.
  if (is_read && reth.length != 0 && !context_.keeps_rc_order()) answer_read(index);
  message.arrivals.expect(1);
  message.arrivals.add(0);
}

void Responder::fault(uint32_t index, AckStatus nak, Status status) {
  if (is_faulty(index)) return;
  fault_ = {first_ + index, nak, status};
  // A read or an atomic is never taken for done without its response.
  if (arriving_ != fault_->msn && !has_response(messages_[index].facts.operation))
    fault_->found_by = arriving_;
}

bool Responder::reject(uint32_t index, Status status) {
  fault(index, AckStatus::invalid_request, status);
  return true;
}

bool Responder::has_arrived(uint32_t index) {
  auto& [facts, arrivals, tail, held] = messages_[index];
  if (facts.seems_to_end && arrivals.gapless()) {
    if (!trusts_unmarked_end()) return false;
    arrivals.expect(arrivals.span());
  }
  return arrivals.complete();
}

bool Responder::trusts_unmarked_end() {
  const Agreement& agreement = context_.agreement;
  const bool is_told = agreement.mtu != 0;
  const bool trusts = is_told ? !agreement.marks_last && agreement.mtu == cut_.mtu : peer_omits_last_;
  doubts_end_ = !trusts && !is_told;
  if (doubts_end_ && !awaits_verdict() && guess_end_at_ == never) {
    guess_end_at_ = context_.now + (peer_has_marked_last_ ? long_wait_for_send_last : wait_for_send_last);
  }
  return trusts;
}

std::optional<Failure> Responder::advance() {
  retire();
  const bool was_sound = !fault_;
  doubts_end_ = false;
  while (delivered_ < messages_.size() && !is_faulty(delivered_)) {
    for (HeldPackets& held = messages_[delivered_].held; !held.empty() && !is_faulty(delivered_);
         held.pop()) {
      place(delivered_, held.front().posn, held.front().payload());
    }
    if (is_faulty(delivered_) || !has_arrived(delivered_)) break;
    // An atomic waits until all before it are complete, not only delivered (§3.4.3).
    if (is_atomic(messages_[delivered_].facts.operation) && delivered_ != 0) break;
    deliver(delivered_);
    if (is_faulty(delivered_)) break;
    ++delivered_;
    retire();
  }
  // With no packet to refuse, all that can be kept from the requester is the responses.
  if (was_sound && fault_ && !arriving_ && !is_atomic(messages_[delivered_].facts.operation))
    return Failure::fatal;
  if (responses_.is_broken() || (fault_ && fault_->is_fatal)) return Failure::fatal;
  if (!is_faulty(0)) return std::nullopt;
  if (fault_->nak == AckStatus::operational_error) return Failure::work;
  return fault_->nak == AckStatus::access_error ? Failure::peer_access : Failure::peer_invalid;
}

void Responder::deliver(uint32_t index) {
  const Inbound::Facts& facts = messages_[index].facts;
  bool done = true;
  if (facts.operation == Operation::write) {
    done = order_.store_tail(index);
  } else if (facts.operation == Operation::read) {
    answer_read(index);
  } else if (is_atomic(facts.operation)) {
    const wire::Reth& reth = facts.reth;
    std::byte* const target = host_.find(reth.key, reth.address, reth.length, Access::remote_atomic);
    const auto original = target != nullptr
                              ? host_.atomic(facts.operation, target, facts.operand, facts.compare)
                              : std::nullopt;
    if (original) responses_.add_atomic(first_ + index, *original);
    done = original.has_value();
  } else if (facts.invalidates) {
    done = host_.invalidate(facts.immediate);
  }
  if (!done) fault(index, AckStatus::access_error, Status::local_access);
}

void Responder::answer_read(uint32_t index) {
  Inbound::Facts& facts = messages_[index].facts;
  if (facts.is_answered) return;
  facts.response = responses_.add_read(first_ + index, facts.reth);
  facts.is_answered = true;
}

void Responder::retire() {
  for (; delivered_ != 0; --delivered_, ++first_) {
    const Inbound::Facts& facts = messages_.front().facts;
    // A read with immediate tells the program that its buffer is free again (§10.7).
    if (facts.is_answered && facts.has_receive && !responses_.is_acknowledged(facts.response)) return;
    report(0);
    messages_.pop();
  }
}

void Responder::report(uint32_t index) {
  Inbound::Facts& facts = messages_[index].facts;
  if (!facts.has_receive || std::exchange(facts.is_reported, true)) return;
  receives_.complete(facts.csn, {.operation = facts.operation,
                                 .status = is_faulty(index) ? fault_->status : Status::success,
                                 .length = facts.reth.length,
                                 .immediate = facts.immediate,
                                 // The specification's wire cannot say, so there every message is.
                                 .solicited = facts.solicited || !context_.is_rc,
                                 .has_immediate = facts.has_immediate,
                                 .invalidated = facts.invalidates});
}

void Responder::flush() {
  if (!messages_.empty() && is_faulty(0)) report(0);
  receives_.flush();
  first_ = first_ + delivered_;
  const auto fault = fault_;
  clear();
  fault_ = fault;
}

void Responder::clear() {
  for (uint32_t i = 0; i < messages_.size(); ++i) messages_[i].held.clear();
  messages_.clear();
  receives_.clear();
  order_.clear();
  delivered_ = 0;
  doubts_end_ = peer_omits_last_ = peer_has_marked_last_ = false;
  guess_end_at_ = never;
  arriving_.reset();
  fault_.reset();
}

void Responder::expire() {
  if (context_.now < guess_end_at_) return;
  guess_end_at_ = never;
  peer_omits_last_ = doubts_end_;
}

void Responder::trim() {
  messages_.trim();
  receives_.trim();
  if (messages_.empty()) responses_.trim();
}

}  // namespace metaroce::protocol
