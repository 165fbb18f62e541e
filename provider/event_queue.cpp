#include "provider/event_queue.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <new>

namespace metaroce::provider {

namespace {

// System calls are cancellation points, and here a lock is held.
template <typename Call>
ssize_t uncancellable(Call call) {
  int before = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before);
  const ssize_t result = call();
  pthread_setcancelstate(before, nullptr);
  return result;
}

}  // namespace

void EventQueue::push(const void* element, uint32_t type) noexcept {
  const Record record{reinterpret_cast<uintptr_t>(element), type, 0};
  const std::lock_guard lock(mutex_);
  try {
    read_counts_.try_emplace(record.element);
    records_.push_back(record);
  } catch (const std::bad_alloc&) {
    return;
  }
  if (records_.size() == 1) offer_oldest();
}

void EventQueue::consumed() {
  const std::lock_guard lock(mutex_);
  if (records_.empty()) return;
  ++read_counts_[records_.front().element];
  pop_oldest();
}

uint32_t EventQueue::withdraw(const void* element) {
  if (getpid() != owner_) return 0;  // A forked child shares the pipe, whose events are its parent's.
  const uint64_t key = reinterpret_cast<uintptr_t>(element);
  const auto is_ours = [key](const Record& record) { return record.element == key; };
  const auto oldest_is_ours = [&] { return !records_.empty() && is_ours(records_.front()); };

  std::unique_lock lock(mutex_);
  if (!read_counts_.contains(key)) return 0;
  if (!records_.empty()) {
    records_.erase(std::remove_if(records_.begin() + 1, records_.end(), is_ours), records_.end());
  }
  if (oldest_is_ours()) {
    // A read could block: the program chooses the descriptor's mode, and may be reading too.
    const bool reader_won =
        uncancellable([&] {
          return splice(read_end_, nullptr, sink_, nullptr, record_size_, SPLICE_F_NONBLOCK);
        }) < 0 &&
        errno == EAGAIN;
    if (reader_won) {
      popped_.wait(lock, [&] { return !oldest_is_ours(); });
    } else {
      pop_oldest();
    }
  }
  return read_counts_.extract(key).mapped();
}

void EventQueue::offer_oldest() {
  uncancellable([&] { return write(write_end_, &records_.front(), record_size_); });
}

void EventQueue::pop_oldest() {
  records_.pop_front();
  if (!records_.empty()) offer_oldest();
  popped_.notify_all();
}

}  // namespace metaroce::provider
