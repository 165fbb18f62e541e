// What the preload shares with our libraries, so that it can defend them from the program.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <csignal>
#include <cstdint>

#include "transport/os/address_range.hpp"

namespace metaroce::os {

// A set of descriptors, up to the kernel's usual ceiling. It has no lock for a fork or a signal to catch
// held, and no destructor to run while other threads still use it.
class Descriptors {
 public:
  void add(int fd) {
    if (!fits(fd)) return;
    for (int seen = 0; seen <= fd && !end_.compare_exchange_weak(seen, fd + 1);) {
    }
    words_[fd / 64] |= bit_of(fd);
  }
  void remove(int fd) {
    if (fits(fd)) words_[fd / 64] &= ~bit_of(fd);
  }
  bool has(int fd) const { return fits(fd) && fd < end_ && (words_[fd / 64] & bit_of(fd)) != 0; }
  // The lowest that is not below `first`, or -1.
  int next(unsigned first) const {
    for (unsigned fd = first; fd < static_cast<unsigned>(end_); fd = (fd | 63) + 1) {
      if (const uint64_t above = words_[fd / 64] >> fd % 64)
        return static_cast<int>(fd) + std::countr_zero(above);
    }
    return -1;
  }

 private:
  static constexpr int capacity = 1 << 20;
  static bool fits(int fd) { return fd >= 0 && fd < capacity; }
  static uint64_t bit_of(int fd) { return uint64_t{1} << fd % 64; }

  std::atomic<int> end_{0};
  std::array<std::atomic<uint64_t>, capacity / 64> words_{};
};

// The engine's say in what the program does with SIGSEGV and SIGBUS.
struct FaultHooks {
  // Takes the place of `sigaction` for those two. False: the call must go to the kernel after all.
  bool (*exchange_action)(int signal, const struct sigaction* wanted, struct sigaction* before);
  // Whether the calling thread must keep them unblocked.
  bool (*is_needed_here)();
};

// How the engine learns that registered memory is unmapped. An allocator may be the caller, so only
// `set_watched` allocates or waits for a thread that does.
struct MappingHooks {
  // Runs `call`, which may unmap `at_risk`, and returns the part that it has.
  void (*unmap)(AddressRange at_risk, AddressRange (*call)(void*), void* argument);
  // The program break has fallen below `heap_end`.
  void (*heap_shrank)();
  // Something has been unmapped, but it is not known what.
  void (*find_holes)();
  // Takes our userfaultfd off the registered pages in a range, or puts it back.
  void (*set_watched)(AddressRange range, bool is_watched);
  std::atomic<uintptr_t> heap_end{0};  // No registered page of the heap lies beyond.
};

struct Preload {
  Descriptors descriptors;  // Those that an Fd owns.
  std::atomic<const FaultHooks*> fault_hooks{nullptr};
  std::atomic<const MappingHooks*> mapping_hooks{nullptr};
  // Called whenever a libibverbs lists devices, which it starts by opening an RDMA netlink socket.
  std::atomic<void (*)()> before_device_list{nullptr};
};

}  // namespace metaroce::os

// Its address is null in a process without the preload.
extern "C" [[gnu::weak, gnu::visibility("default")]] metaroce::os::Preload metaroce_preload;
