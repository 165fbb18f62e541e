// Completion events and async events, which libibverbs reads from a descriptor as if a kernel wrote them.
#pragma once

#include <pthread.h>
#include <unistd.h>

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "provider/open_file.hpp"

namespace metaroce::provider {

// The events wait here, and only the oldest is in the pipe. So a write never finds the pipe full, and an
// object's events can be withdrawn. libibverbs tells the provider of each one that it has read.
class EventQueue {
 public:
  // The kernel's record of an async event; that of a completion event is its first field.
  struct Record {
    uint64_t element;
    uint32_t type;
    uint32_t reserved;
  };

  // An object that raises events. It sets memory aside for them, since `push` has nobody to refuse.
  class Source {
   public:
    Source(EventQueue& queue, const void* element) : queue_(queue), element_(element) { queue.add(element); }
    Source(const Source&) = delete;
    ~Source() { withdraw(); }

    // Once the object raises no more: drops its unread events, and returns how many the program has read.
    uint32_t withdraw() { return queue_.withdraw(element_); }

   private:
    EventQueue& queue_;
    const void* const element_;
  };

  // It owns no descriptor. `sink` is open on /dev/null. No object raises more than `types` types of event.
  EventQueue(int read_end, int write_end, int sink, size_t record_size, size_t types)
      : read_end_(read_end), write_end_(write_end), sink_(sink), record_size_(record_size), types_(types) {}

  // It loses no event. Without memory, an event may be put off until the next one like it.
  void push(const void* element, uint32_t type = 0) noexcept;
  // The program has read the oldest event.
  void consumed();

 private:
  struct Event {
    uint64_t element;
    uint32_t type;
    uint32_t count;
  };
  struct Tally {
    uint32_t read = 0;
    uint32_t types_seen = 0;  // A bit for each, while `merge_two` runs.
  };

  void add(const void* element);
  uint32_t withdraw(const void* element);
  bool is_empty() const { return oldest_ == events_.size(); }
  bool make_room();
  bool merge_two();
  void offer_oldest();
  void pop_oldest();

  const OpenFile read_end_, write_end_, sink_;
  const size_t record_size_, types_;
  const pid_t owner_ = getpid();
  std::mutex mutex_;
  std::condition_variable popped_;
  // It has room for one event of each type from each source, and two more. So when it is full, two are alike.
  std::vector<Event> events_;
  size_t oldest_ = 0;
  std::unordered_map<uint64_t, Tally> sources_;
};

// Waits until the program has acknowledged that many events in one of `object`'s counters.
template <typename Object>
void await_acks(Object& object, const uint32_t& acknowledged, uint32_t read) {
  pthread_mutex_lock(&object.mutex);
  // Some programs acknowledge more than they read.
  while (static_cast<int32_t>(read - acknowledged) > 0) pthread_cond_wait(&object.cond, &object.mutex);
  pthread_mutex_unlock(&object.mutex);
}

}  // namespace metaroce::provider
