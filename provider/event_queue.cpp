#include "provider/event_queue.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <new>
#include <span>

#include "transport/os/system.hpp"

namespace metaroce::provider {

void EventQueue::add(const void* element) {
  if (getpid() != owner_) return;  // A forked child shares the pipe, whose events are its parent's.
  const std::lock_guard lock(mutex_);
  events_.reserve(std::bit_ceil((sources_.size() + 1) * types_ + 2));
  sources_.try_emplace(reinterpret_cast<uintptr_t>(element));
}

void EventQueue::push(const void* element, uint32_t type) noexcept {
  const uint64_t key = reinterpret_cast<uintptr_t>(element);
  const std::lock_guard lock(mutex_);
  if (!sources_.contains(key) || !make_room()) return;
  const bool is_oldest = is_empty();
  events_.push_back({key, type, 1});
  if (is_oldest) offer_oldest();
}

bool EventQueue::make_room() {
  if (events_.size() < events_.capacity()) return true;
  events_.erase(events_.begin(), events_.begin() + static_cast<ptrdiff_t>(std::exchange(oldest_, 0)));
  try {
    events_.reserve(2 * events_.size());
    return true;
  } catch (const std::bad_alloc&) {
    return events_.size() < events_.capacity() || merge_two();
  }
}

// The later of the two keeps its place, so an object's last event still tells its state.
bool EventQueue::merge_two() {
  const auto unoffered = std::span(events_).subspan(1);
  for (const Event& event : unoffered) sources_.at(event.element).types_seen = 0;
  const auto later = std::ranges::find_if(unoffered, [&](const Event& event) {
    uint32_t& seen = sources_.at(event.element).types_seen;
    const uint32_t bit = 1U << event.type % 32;
    return (std::exchange(seen, seen | bit) & bit) != 0;
  });
  if (later == unoffered.end()) return false;
  const auto earlier = std::find_if(events_.begin() + 1, events_.end(), [&](const Event& event) {
    return event.element == later->element && event.type == later->type;
  });
  later->count += earlier->count;
  events_.erase(earlier);
  return true;
}

void EventQueue::consumed() {
  const std::lock_guard lock(mutex_);
  if (is_empty()) return;
  ++sources_.at(events_[oldest_].element).read;
  pop_oldest();
}

uint32_t EventQueue::withdraw(const void* element) {
  if (getpid() != owner_) return 0;
  const uint64_t key = reinterpret_cast<uintptr_t>(element);
  const auto is_ours = [key](const Event& event) { return event.element == key; };
  const auto oldest_is_ours = [&] { return !is_empty() && is_ours(events_[oldest_]); };

  const os::NoCancel no_cancel;
  std::unique_lock lock(mutex_);
  if (!sources_.contains(key)) return 0;
  if (!is_empty()) {
    const auto unoffered = events_.begin() + static_cast<ptrdiff_t>(oldest_) + 1;
    events_.erase(std::remove_if(unoffered, events_.end(), is_ours), events_.end());
  }
  if (oldest_is_ours()) {
    events_[oldest_].count = 1;
    // A read could block: the program chooses the descriptor's mode, and may be reading too.
    const bool reader_won =
        splice(read_end_.get(), nullptr, sink_.get(), nullptr, record_size_, SPLICE_F_NONBLOCK) < 0 &&
        errno == EAGAIN;
    if (reader_won) {
      popped_.wait(lock, [&] { return !oldest_is_ours(); });
    } else {
      pop_oldest();
    }
  }
  return sources_.extract(key).mapped().read;
}

void EventQueue::offer_oldest() {
  if (read_end_.get() < 0) return;  // It would raise SIGPIPE.
  const Record record{events_[oldest_].element, events_[oldest_].type, 0};
  const os::NoCancel no_cancel;
  [[maybe_unused]] const ssize_t written = write(write_end_.get(), &record, record_size_);
}

void EventQueue::pop_oldest() {
  if (--events_[oldest_].count == 0) ++oldest_;
  if (is_empty()) {
    events_.clear();
    oldest_ = 0;
  } else {
    offer_oldest();
  }
  popped_.notify_all();
}

}  // namespace metaroce::provider
