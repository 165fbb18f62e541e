#include "transport/os/fd.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "transport/os/preload.hpp"
#include "transport/os/system.hpp"

namespace metaroce::os {
namespace {

// Programs that choose a number choose a low one, and the kernel hands out the lowest.
constexpr int out_of_the_way = 512;

constinit Descriptors without_preload;
Descriptors& kept() { return &metaroce_preload != nullptr ? metaroce_preload.descriptors : without_preload; }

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

int moved_away(int fd) {
  if (fd < 0 || fd >= out_of_the_way) return fd;
  const int error = errno;
  int moved = fcntl(fd, F_DUPFD_CLOEXEC, out_of_the_way);
  if (moved < 0 && fd <= STDERR_FILENO) {
    moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  } else if (moved < 0) {
    errno = error;
    return fd;
  }
  // Through libc, so that a program's ThreadSanitizer learns that the number is free.
  const NoCancel no_cancel;
  close(fd);
  return moved;
}

}  // namespace

Fd::Fd(int fd) : fd_(moved_away(fd)) {
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, close_all_in_child);
  kept().add(fd_);
}

Fd::~Fd() {
  if (!*this) return;
  kept().remove(fd_);
  close_directly(fd_);
}

void Fd::close_all_in_child() {
  ++generation_;
  for (int fd = -1; (fd = kept().next(fd + 1)) >= 0;) {
    kept().remove(fd);
    close_directly(fd);
  }
}

Fd open_socket(int family, int type, int protocol) {
  return Fd(static_cast<int>(syscall(SYS_socket, family, type | SOCK_CLOEXEC, protocol)));
}

Fd open_epoll() { return Fd(static_cast<int>(syscall(SYS_epoll_create1, EPOLL_CLOEXEC))); }

}  // namespace metaroce::os
