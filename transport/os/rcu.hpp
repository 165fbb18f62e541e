// Read-copy-update: readers take no lock, and a writer waits out those that may still see what it has
// removed.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace metaroce::os {

// What readers reach must be published and loaded by sequentially consistent atomics, or under a lock.
class Rcu {
 public:
  // A read-side critical section. Writers wait for it, so it must not allocate or wait for one of them.
  class Reader {
   public:
    explicit Reader(Rcu& rcu) {
      if (!enter(rcu, usual_slot_)) enter_elsewhere(rcu);
    }
    Reader(const Reader&) = delete;
    ~Reader() { count_->store(entered_at_ + 2, std::memory_order_release); }

   private:
    bool enter(Rcu& rcu, unsigned slot) {
      count_ = &rcu.slots_[slot].count;
      entered_at_ = count_->load(std::memory_order_relaxed) & ~uint64_t{1};
      return slot != no_slot && count_->compare_exchange_strong(entered_at_, entered_at_ + 1);
    }
    void enter_elsewhere(Rcu& rcu);

    std::atomic<uint64_t>* count_;
    uint64_t entered_at_;
  };

  // Returns once every Reader that began before the call has ended. The calling thread must not be in one.
  void synchronize() const;

 private:
  // A reader takes any free slot, so threads need not be known. The count is odd while it is taken.
  struct alignas(64) Slot {
    std::atomic<uint64_t> count{0};
  };
  static constexpr unsigned no_slot = 0, slot_count = 128;

  // Each thread keeps to a slot of its own, whose cache line then stays on its core.
  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local unsigned usual_slot_ = no_slot;
  std::atomic<unsigned> slots_dealt_{0};
  std::array<Slot, 1 + slot_count> slots_;
};

}  // namespace metaroce::os
