#pragma once

#include <pthread.h>

#include <atomic>
#include <memory>

namespace metaroce::kernel_abi {

// The process's one T. It is never destroyed, since threads may use it during exit. A forked child makes
// its own, since the parent's may be locked by a thread that the child does not have.
template <class T>
T& per_process() {
  static constinit std::atomic<T*> instance{nullptr};
  static constinit std::atomic_flag watching_forks;
  if (T* const existing = instance) return *existing;
  if (!watching_forks.test_and_set()) pthread_atfork(nullptr, nullptr, [] { instance = nullptr; });
  auto made = std::make_unique<T>();
  T* winner = nullptr;
  return instance.compare_exchange_strong(winner, made.get()) ? *made.release() : *winner;
}

}  // namespace metaroce::kernel_abi
