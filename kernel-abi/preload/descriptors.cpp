// Keeps our descriptors open in a program that closes all of its own. Their numbers would otherwise
// come to mean the program's files, which we would then write to.
#include <unistd.h>

#include <cerrno>
#include <climits>

#include "kernel-abi/preload/interpose.hpp"
#include "transport/os/preload.hpp"

constinit metaroce::os::Preload metaroce_preload;

namespace metaroce::preload {
namespace {

const os::Descriptors& ours = metaroce_preload.descriptors;

// As the kernel does for a number that is just being given out.
int busy() {
  errno = EBUSY;
  return -1;
}

}  // namespace

INTERPOSE(int, close, int fd) { return ours.has(fd) ? 0 : Next<"close">::call<int>(fd); }

INTERPOSE(int, dup2, int fd, int target) {
  return fd != target && ours.has(target) ? busy() : Next<"dup2">::call<int>(fd, target);
}

INTERPOSE(int, dup3, int fd, int target, int flags) {
  return fd != target && ours.has(target) ? busy() : Next<"dup3">::call<int>(fd, target, flags);
}

INTERPOSE(int, close_range, unsigned first, unsigned last, int flags) {
  const auto real = Next<"close_range">::call<int, unsigned, unsigned, int>;
  for (unsigned kept = 0; (kept = ours.next(first)) != UINT_MAX && kept <= last; first = kept + 1) {
    if (kept != first && real(first, kept - 1, flags) != 0) return -1;
    if (kept == last) return 0;
  }
  return real(first, last, flags);
}

// Unlike close_range, it must work on any kernel.
INTERPOSE(void, closefrom, int first) {
  first = std::max(first, 0);
  for (int kept = 0; (kept = ours.next(first)) >= 0; first = kept + 1) {
    while (first < kept) Next<"close">::call<int>(first++);
  }
  Next<"closefrom">::call<void>(first);
}

}  // namespace metaroce::preload
