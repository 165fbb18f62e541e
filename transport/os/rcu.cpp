#include "transport/os/rcu.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>

#include "transport/os/backoff.hpp"

namespace metaroce::os {

// A sandbox may forbid the call.
Rcu::Rcu() : writer_fences_(syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0) {}

void Rcu::synchronize() const {
  // One that forbids it only later leaves us to wait, for far longer than any store takes to show.
  if (writer_fences_ && syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) != 0) {
    const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
    back_off_until([&] { return std::chrono::steady_clock::now() > end; });
  }
  for (const Slot& slot : slots_) {
    if (const uint64_t seen = slot.count; seen % 2 != 0) back_off_until([&] { return slot.count != seen; });
  }
}

}  // namespace metaroce::os
