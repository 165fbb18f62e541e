#include "transport/nic/dual_connection.hpp"

#include <algorithm>

namespace metaroce::nic {
namespace {

using core::Operation;
using Peer = mrc::Terms::Peer;
using Verdict = protocol::Agreement::Verdict;

// MRC's packets do not name their source QP, so the later lives of two ends of ours have P_Keys of their own.
// The modulus is the last prime that keeps them apart from the default.
uint16_t pkey_for(uint32_t source, uint32_t peer_source) {
  return 0x8001 + (uint64_t{source} + peer_source) % 32749;
}

}  // namespace

DualConnection::DualConnection(protocol::Connection& rest, core::TagHost& host, MrcPort& port,
                               const protocol::Peering& peering, uint32_t first_psn, bool is_strict,
                               core::Time now)
    : rest_(rest),
      tag_(*rest.tags().all().front()),
      port_(port),
      is_strict_(is_strict),
      writes_({.nic = rest.context().nic,
               .host = host,
               .owner = *this,
               .profile = rest.profile(),
               .attributes = rest.attributes(),
               .counters = rest.counters(),
               .number = rest.context().number,
               .peer = peering.peer,
               .mtu = peering.mtu,
               .trimming = port.trimming(),
               .terms = {.is_open = false},
               .now = now},
              peering.paths, mrc::Psn{} + first_psn) {}

const char* DualConnection::refusal(Operation operation) const {
  if (operation == Operation::write || operation == Operation::bind || operation == Operation::invalidate)
    return nullptr;
  if (is_strict_) return "MRC has only Writes, and `mrc_strict` allows nothing else";
  const bool speaks_only_mrc = writes_.has_heard_peer() && writes_.context().terms.peer == Peer::foreign &&
                               rest_.context().agreement.verdict == Verdict::silent;
  return speaks_only_mrc ? "MRC has only Writes, and the peer does not answer on MetaRoCE's port" : nullptr;
}

DualConnection::Queue DualConnection::queue_for(Operation operation) const {
  if (operation == Operation::write) return tag_.requester.is_idle() ? Queue::writes : Queue::waiting;
  return writes_.requester().is_idle() ? Queue::rest : Queue::waiting;
}

core::SendWork& DualConnection::entry_of(Queue queue) {
  return queue == Queue::writes ? writes_.prepare()
         : queue == Queue::rest ? tag_.requester.prepare()
                                : waiting_.spare();
}

core::SendWork& DualConnection::prepare(Operation operation) {
  prepared_ = waiting_.empty() ? queue_for(operation) : Queue::waiting;
  return entry_of(prepared_);
}

void DualConnection::post(core::Time now) {
  post(prepared_, now);
  reconcile(now);
}

void DualConnection::post(Queue queue, core::Time now) {
  if (queue == Queue::writes) {
    has_written_ = true;
    writes_.post(now);
  } else if (queue == Queue::rest) {
    rest_.post_send(tag_, now);
  } else {
    waiting_.push();
  }
}

// After anything has happened to either: the other shares its failure, or gets its turn.
void DualConnection::reconcile(core::Time now) {
  while (true) {
    const bool has_failed = tag_.state() == protocol::Tag::State::error;
    if (has_failed && !writes_.failure()) writes_.fail(core::Failure::asked);
    if (const auto failure = writes_.failure(); failure && !has_failed) rest_.fail(*failure);
    const Queue queue = waiting_.empty() ? Queue::waiting : queue_for(waiting_.front().request.operation);
    if (queue == Queue::waiting) return;
    std::swap(entry_of(queue), waiting_.front());
    waiting_.pop();
    post(queue, now);
  }
}

void DualConnection::pass_terms() {
  const protocol::Context& context = rest_.context();
  const protocol::Handshake& handshake = rest_.handshake();
  const bool is_pending = context.agreement.verdict == Verdict::pending;
  const bool is_first_life = context.source == context.number && handshake.peer_source() == context.peer;
  const Peer peer = is_strict_                 ? Peer::foreign
                    : handshake.has_met_ours() ? Peer::ours
                    : is_pending               ? Peer::unknown
                                               : Peer::foreign;
  writes_.set_terms(
      {.peer = peer,
       .pkey = is_first_life ? mrc::default_pkey : pkey_for(context.source, handshake.peer_source()),
       .is_open = context.agreement.is_open});
  const bool is_wanted = !is_strict_ && is_pending && (has_written_ || writes_.has_heard_peer());
  const bool is_needed = !context.agreement.is_open && (is_pending || !writes_.requester().is_idle());
  if (is_peer_without_mrc()) writes_.give_up();
  rest_.seek_verdict(!writes_.failure() && (is_wanted || is_needed));
}

bool DualConnection::admits(const wire::Address& source) {
  if (rest_.handshake().knows(source)) return true;
  if (!is_strict_) rest_.handshake().ask_for_addresses();
  return false;
}

bool DualConnection::receive(const core::Arrival& arrival, core::Time now, core::Output& output) {
  const bool has_more = rest_.receive(arrival, now, output);
  pass_terms();
  reconcile(now);
  return has_more;
}

void DualConnection::serve(core::Time now, core::Output& output, core::Allowance allowance) {
  reconcile(now);
  pass_terms();
  rest_.serve(now, output, allowance);
  pass_terms();
  reconcile(now);
  writes_.serve(now, port_.output(), allowance);
  reconcile(now);
}

core::Demand DualConnection::demand() const {
  const core::Demand one = rest_.demand();
  const core::Demand other = writes_.demand();
  return {.deadline = std::min(one.deadline, other.deadline),
          .can_send = one.can_send || other.can_send,
          .is_retrying = one.is_retrying || other.is_retrying,
          .holds_ack = one.holds_ack,
          .packets_in_flight = one.packets_in_flight + other.packets_in_flight,
          .bytes_in_flight = one.bytes_in_flight + other.bytes_in_flight,
          .round_trip = std::min(one.round_trip, other.round_trip)};
}

void DualConnection::expire(core::Time now) {
  if (rest_.deadline() <= now) rest_.expire(now);
  writes_.expire(now);
  waiting_.trim();
  reconcile(now);
}

void DualConnection::hurry() {
  rest_.hurry();
  writes_.hurry();
}

}  // namespace metaroce::nic
