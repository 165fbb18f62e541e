// Completion events and async events, which libibverbs reads from a descriptor as if a kernel wrote them.
#pragma once

#include <pthread.h>
#include <unistd.h>

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <list>
#include <mutex>
#include <unordered_map>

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

  // It owns no descriptor. `sink` is open on /dev/null.
  EventQueue(int read_end, int write_end, int sink, size_t record_size)
      : read_end_(read_end), write_end_(write_end), sink_(sink), record_size_(record_size) {}

  // Sets memory aside for one unread event of the object, since `push` has nobody to refuse.
  void expect(const void* element);
  void push(const void* element, uint32_t type = 0) noexcept;
  // The program has read the oldest event.
  void consumed();
  // Drops the unread events of an object that raises no more, and returns how many the program has read.
  uint32_t withdraw(const void* element);

 private:
  void offer_oldest();
  void pop_oldest();

  const OpenFile read_end_, write_end_, sink_;
  const size_t record_size_;
  const pid_t owner_ = getpid();
  std::mutex mutex_;
  std::condition_variable popped_;
  std::list<Record> records_, spare_;
  std::unordered_map<uint64_t, uint32_t> read_counts_;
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
