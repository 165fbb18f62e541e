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

void EventQueue::expect(const void* element) {
  const std::lock_guard lock(mutex_);
  spare_.emplace_back();
  read_counts_.try_emplace(reinterpret_cast<uintptr_t>(element));
}

void EventQueue::push(const void* element, uint32_t type) noexcept {
  const Record record{reinterpret_cast<uintptr_t>(element), type, 0};
  const std::lock_guard lock(mutex_);
  try {
    read_counts_.try_emplace(record.element);
    if (spare_.empty()) spare_.emplace_back();
  } catch (const std::bad_alloc&) {
    return;
  }
  spare_.front() = record;
  records_.splice(records_.end(), spare_, spare_.begin());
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
    records_.erase(std::remove_if(std::next(records_.begin()), records_.end(), is_ours), records_.end());
  }
  if (oldest_is_ours()) {
    // A read could block: the program chooses the descriptor's mode, and may be reading too.
    const bool reader_won =
        uncancellable([&] {
          return splice(read_end_.get(), nullptr, sink_.get(), nullptr, record_size_, SPLICE_F_NONBLOCK);
        }) < 0 &&
        errno == EAGAIN;
    if (reader_won) {
      popped_.wait(lock, [&] { return !oldest_is_ours(); });
    } else {
      pop_oldest();
    }
  }
  if (spare_.size() >= read_counts_.size()) spare_.resize(read_counts_.size() - 1);
  return read_counts_.extract(key).mapped();
}

void EventQueue::offer_oldest() {
  if (read_end_.get() < 0) return;  // It would raise SIGPIPE.
  uncancellable([&] { return write(write_end_.get(), &records_.front(), record_size_); });
}

void EventQueue::pop_oldest() {
  spare_.splice(spare_.begin(), records_, records_.begin());
  if (!records_.empty()) offer_oldest();
  popped_.notify_all();
}

}  // namespace metaroce::provider
