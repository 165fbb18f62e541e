// Read-copy-update: readers take no lock, and a writer waits out those that may still see what it has
// removed.
//
// A reader has no fence either, which would stall until the last packet's stores had left the core. The
// writer fences for it, with membarrier(2).
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace metaroce::os {

// What readers reach must be published and loaded by sequentially consistent atomics, or under a lock.
class Rcu {
 public:
  static constexpr unsigned max_readers = 64;

  Rcu();

  // A read-side critical section. Writers wait for it, so it must not allocate or wait for one of them.
  class Reader {
   public:
    // One thread at a time may use each `index`.
    Reader(Rcu& rcu, unsigned index)
        : count_(rcu.slots_[index].count), before_(count_.load(std::memory_order_relaxed)) {
      if (rcu.writer_fences_) {
        count_.store(before_ + 1, std::memory_order_release);
        std::atomic_signal_fence(std::memory_order_seq_cst);
      } else {
        count_ = before_ + 1;
      }
    }
    Reader(const Reader&) = delete;
    ~Reader() { count_.store(before_ + 2, std::memory_order_release); }

   private:
    std::atomic<uint64_t>& count_;
    const uint64_t before_;
  };

  // Returns once every Reader that began before the call has ended. The calling thread must not be in one.
  void synchronize() const;

 private:
  // The count is odd while its reader is in a section.
  struct alignas(64) Slot {
    std::atomic<uint64_t> count{0};
  };

  const bool writer_fences_;
  std::array<Slot, max_readers> slots_;
};

}  // namespace metaroce::os
