#include "transport/metaroce/responses.hpp"

namespace metaroce::protocol {

uint64_t Responses::add_read(wire::Msn msn, const wire::Reth& source) {
  return add({.source = source, .msn = msn});
}

void Responses::add_atomic(wire::Msn msn, uint64_t original) {
  add({.original = original, .msn = msn, .is_atomic = true});
}

uint64_t Responses::add(Entry entry) {
  entry.unacknowledged = cut_.packets_in(entry.source.length);
  queue_.push() = entry;
  backlog_ += entry.unacknowledged;
  ++context_.reads_served;
  return head_ + queue_.size() - 1;
}

Piece Responses::take() {
  if (!returned_.empty()) return take_returned();
  Entry& entry = queue_[next_ - head_];
  const Piece piece{next_, entry.taken++};
  --backlog_;
  if (entry.taken == cut_.packets_in(entry.source.length)) ++next_;
  return piece;
}

void Responses::describe(Piece piece, Draft& draft) const {
  const Entry& entry = at(piece.message);
  draft.opcode = entry.is_atomic ? wire::Opcode::atomic_response : wire::Opcode::read_response;
  draft.data.meth.msn = entry.msn;
  draft.set_posn(piece.posn);
  draft.data.operand = entry.original;
  draft.payload_size = cut_.payload_size(entry.source.length, piece.posn);
}

bool Responses::fill(Piece piece, const Unsealed& unsealed) {
  if (unsealed.payload.empty()) {
    unsealed.seal();
    return true;
  }
  const wire::Reth& source = at(piece.message).source;
  const std::byte* const start = memory_.find(source.key, source.address, source.length, Access::remote_read);
  return start != nullptr && memory_.fill(unsealed, start + cut_.offset_of(piece.posn));
}

void Responses::acknowledged(Piece piece) {
  --queue_[piece.message - head_].unacknowledged;
  for (; !queue_.empty() && queue_.front().unacknowledged == 0; ++head_) {
    queue_.pop();
    --context_.reads_served;
  }
}

void Responses::clear() {
  context_.reads_served -= queue_.size();
  next_ = head_ += queue_.size();
  queue_.clear();
  returned_ = {};
  backlog_ = 0;
  broken_ = false;
}

}  // namespace metaroce::protocol
