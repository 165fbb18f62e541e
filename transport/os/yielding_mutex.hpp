#pragma once

#include <atomic>
#include <mutex>
#include <thread>

namespace metaroce::os {

// A mutex that a loop can take again and again without starving a thread that sleeps on it.
class YieldingMutex {
 public:
  void lock() {
    if (mutex_.try_lock()) return;
    ++waiting_;
    mutex_.lock();
    --waiting_;
  }
  bool try_lock() { return !is_wanted() && mutex_.try_lock(); }
  void unlock() { mutex_.unlock(); }

  // For its holder: lets those who wait go first.
  void give_way() {
    if (!is_wanted()) return;
    unlock();
    for (int i = 0; i < max_yields && is_wanted(); ++i) std::this_thread::yield();
    lock();
  }

 private:
  static constexpr int max_yields = 256;

  bool is_wanted() const { return waiting_.load(std::memory_order_relaxed) != 0; }

  std::mutex mutex_;
  std::atomic<unsigned> waiting_{0};
};

}  // namespace metaroce::os
