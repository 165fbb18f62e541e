#include "transport/mrc/requester.hpp"

#include <algorithm>

namespace metaroce::mrc {

void Requester::post() {
  if (queue_.empty()) head_since_ = context_.now;
  Entry& entry = queue_.push();
  const Request& request = entry.work.request;
  const uint64_t length = entry.work.list.length() + entry.work.inline_data.size();
  entry.length = length;
  entry.packets = context_.packets_in(length);
  entry.taken = 0;
  if (request.has_immediate) ++rqmsn_;
  entry.rqmsn = rqmsn_;
  if (request.status != Status::success || length > max_message_size)
    fail(end() - 1, request.status != Status::success ? request.status : Status::local_length);
}

bool Requester::ready() const {
  if (next_ >= std::min(end(), first_failed_)) return false;
  const Entry& entry = at(next_);
  const bool waits = entry.work.request.has_immediate && immediates_ >= context_.profile.mrc_immediates;
  return entry.taken != 0 || (!waits && !context_.attributes.paused);
}

Piece Requester::take() {
  Entry& entry = at(next_);
  const Piece piece{next_, entry.taken++};
  if (piece.index == 0 && entry.work.request.has_immediate) ++immediates_;
  if (entry.taken == entry.packets) ++next_;
  return piece;
}

uint32_t Requester::describe(Piece piece, Bth& bth, Write& write) const {
  const Entry& entry = at(piece.message);
  const Request& request = entry.work.request;
  const uint32_t offset = piece.index * context_.mtu;
  if (piece.index + 1 != entry.packets) {
    bth.opcode = piece.index == 0 ? Opcode::write_first : Opcode::write_middle;
  } else if (request.has_immediate) {
    bth.opcode = piece.index == 0 ? Opcode::write_only_immediate : Opcode::write_last_immediate;
    bth.solicited = request.solicited;
  } else {
    bth.opcode = piece.index == 0 ? Opcode::write_only : Opcode::write_last;
  }
  write = {.rqmsn = entry.rqmsn,
           .msn = static_cast<uint16_t>(piece.message),
           .address = request.remote_address + offset,
           .key = request.remote_key,
           .length = entry.length,
           .immediate = request.immediate};
  return std::min(context_.mtu, entry.length - offset);
}

bool Requester::fill(Piece piece, const Unsealed& unsealed) {
  const SendWork& work = at(piece.message).work;
  const uint32_t offset = piece.index * context_.mtu;
  if (work.inline_data.empty()) return context_.host.gather(work.list, offset, unsealed);
  unsealed.fill(&work.inline_data[offset]);
  return true;
}

void Requester::acknowledged(Piece piece) {
  if (!holds(piece) || piece.index + 1 != queue_.front().packets) return;
  if (queue_.front().work.request.has_immediate) --immediates_;
  complete(Status::success);
  complete_if_failed();
}

void Requester::fail(uint64_t message, Status status) {
  if (message < head_ || message >= std::min(end(), first_failed_)) return;
  first_failed_ = message;
  at(message).work.request.status = status;
  complete_if_failed();
}

void Requester::complete_if_failed() {
  if (head_ != first_failed_) return;
  complete(queue_.front().work.request.status);
  has_failed_ = true;
}

void Requester::complete(Status status) {
  const Entry& entry = queue_.front();
  context_.host.complete({.id = entry.work.request.id,
                          .operation = Operation::write,
                          .status = status,
                          .length = entry.length,
                          .signaled = entry.work.request.signaled});
  queue_.pop();
  ++head_;
  head_since_ = context_.now;
}

void Requester::flush() {
  first_failed_ = 0;
  while (!queue_.empty()) complete(Status::flushed);
}

Time Requester::deadline() const {
  return is_drained() ? never : end_of(context_.profile.wqe_timeout, head_since_);
}

}  // namespace metaroce::mrc
