#include "transport/link/fd.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <bit>
#include <cerrno>
#include <cstdint>

namespace metaroce::link {
namespace {

// One bit for each live descriptor, up to the kernel's usual ceiling. It has no lock for a fork to
// catch held, and no destructor to run while other threads still use it.
constexpr int tracked = 1 << 20;
constinit std::array<std::atomic<uint64_t>, tracked / 64> live{};
constinit std::atomic<int> highest{0};

uint64_t bit_of(int fd) { return uint64_t{1} << (fd % 64); }

// libc's `close` is a cancellation point, and a preloaded library may have replaced it.
void close_directly(int fd) {
  const int error = errno;
#ifdef __SANITIZE_THREAD__
  close(fd);  // Unless it sees the close, it takes the number's next use for a race.
#else
  syscall(SYS_close, fd);
#endif
  errno = error;
}

}  // namespace

Fd::Fd(int fd) : fd_(fd) {
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, close_all_in_child);
  if (fd >= 0 && fd <= STDERR_FILENO) {
    fd_ = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close_directly(fd);
  }
  if (fd_ < 0 || fd_ >= tracked) return;
  int seen = highest;
  while (seen < fd_ && !highest.compare_exchange_weak(seen, fd_)) {
  }
  live[fd_ / 64] |= bit_of(fd_);
}

Fd::~Fd() {
  if (!*this) return;
  if (fd_ < tracked) live[fd_ / 64] &= ~bit_of(fd_);
  close_directly(fd_);
}

void Fd::close_all_in_child() {
  ++generation_;
  for (int word = 0; word <= highest / 64; ++word) {
    for (uint64_t bits = live[word].exchange(0); bits != 0; bits &= bits - 1) {
      close_directly(word * 64 + std::countr_zero(bits));
    }
  }
}

}  // namespace metaroce::link
