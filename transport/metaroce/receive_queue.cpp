#include "transport/metaroce/receive_queue.hpp"

#include <utility>

namespace metaroce::protocol {

bool ReceiveQueue::match(wire::Csn csn) {
  if (csn < first_) return false;
  const uint32_t index = csn - first_;
  // Receives are set aside for the skipped CSNs too. Otherwise later messages could take every
  // buffer, and none would complete to let the program post more.
  while (source_ != Source::own && queue_.size() <= index &&
         host_.draw(prepare(), index + 1 - queue_.size())) {
    post();
  }
  if (index >= queue_.size() || queue_[index].state != State::free) return false;

  if (source_ == Source::shared_by_arrival) {
    // Moves the oldest free buffer here, and each of the others one free place forward.
    for (uint32_t i = index; i-- > 0;) {
      if (queue_[i].state == State::free) std::swap(queue_[i].work, queue_[index].work);
    }
  }
  queue_[index].state = State::matched;
  return true;
}

void ReceiveQueue::complete(wire::Csn csn, Completion completion) {
  Entry& entry = queue_[csn - first_];
  completion.id = entry.work.id;
  completion.is_receive = true;
  entry.state = State::completed;
  host_.complete(completion);
  for (; !queue_.empty() && queue_.front().state == State::completed; ++first_) queue_.pop();
}

std::optional<uint64_t> ReceiveQueue::withdraw() {
  if (queue_.empty() && source_ != Source::own && host_.draw(prepare(), 1)) post();
  if (queue_.empty()) return std::nullopt;
  const uint64_t id = queue_.front().work.id;
  queue_.pop();
  return id;
}

wire::Csn ReceiveQueue::highest_posted() const {
  // No buffer of a shared queue is set aside for the tag, so it gets leave for one message.
  return first_ + queue_.size() - (source_ == Source::own ? 1 : 0);
}

void ReceiveQueue::flush() {
  while (!queue_.empty()) complete(first_, {.status = Status::flushed});
}

}  // namespace metaroce::protocol
