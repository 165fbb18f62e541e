// Preloaded, it gives a program the socket buffers that an ordinary user gets on a stock host.
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

extern "C" [[gnu::visibility("default")]] int setsockopt(int socket, int level, int name, const void* value,
                                                         socklen_t size) noexcept {
  constexpr int stock_limit = 212'992;
  int granted = 0;
  if (level == SOL_SOCKET && (name == SO_RCVBUFFORCE || name == SO_SNDBUFFORCE)) {
    errno = EPERM;
    return -1;
  }
  if (level == SOL_SOCKET && (name == SO_RCVBUF || name == SO_SNDBUF) && size == sizeof granted) {
    granted = std::min(*static_cast<const int*>(value), stock_limit);
    value = &granted;
  }
  return static_cast<int>(syscall(SYS_setsockopt, socket, level, name, value, size));
}
