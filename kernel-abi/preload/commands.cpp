// The two ways in which rdma-core talks to a kernel without naming a path.
#include <linux/netlink.h>
#include <sys/socket.h>
#include <unistd.h>

#include "kernel-abi/preload/interpose.hpp"
#include "kernel-abi/preload/route.hpp"
#include "transport/os/preload.hpp"

namespace metaroce::preload {
namespace {

bool is_for_us(int fd, ssize_t result) {
  return result < 0 && errno == ECONNREFUSED && real_mode(fd) == kernel_abi::netlink_mark;
}

}  // namespace

INTERPOSE(ssize_t, write, int fd, const void* bytes, size_t size) {
  const int error_before = errno;
  const auto result = Next<"write">::call<ssize_t>(fd, bytes, size);
  if (result >= 0 || errno != EBADF) return result;
  const mode_t mark = real_mode(fd);
  if (mark != kernel_abi::uverbs_mark && mark != kernel_abi::rdma_cm_mark) return result;
  const ssize_t our_result = library().write(fd, mark, bytes, size);
  if (our_result >= 0) errno = error_before;
  return our_result;
}

// The kernel does not know our devices, so we stand between it and whoever asks for the list.
INTERPOSE(int, socket, int family, int type, int protocol) {
  const int real = Next<"socket">::call<int>(family, type, protocol);
  if (family != AF_NETLINK || protocol != NETLINK_RDMA) return real;
  if (real >= 0) close(real);
  if (const auto tell_provider = metaroce_preload.before_device_list.load()) tell_provider();
  // Where the kernel has no such netlink, libibverbs reads sysfs instead.
  if (void* const verbs = real < 0 ? dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD) : nullptr) {
    dlclose(verbs);
    errno = EPROTONOSUPPORT;
    return -1;
  }
  const int ours = Next<"socket">::call<int>(family, type, NETLINK_USERSOCK);
  if (ours >= 0) fchmod(ours, kernel_abi::netlink_mark & ALLPERMS);
  return ours;
}

INTERPOSE(ssize_t, sendto, int fd, const void* bytes, size_t size, int flags, const sockaddr* to,
          socklen_t to_size) {
  const ssize_t result = Next<"sendto">::call<ssize_t>(fd, bytes, size, flags, to, to_size);
  return is_for_us(fd, result) ? library().write(fd, kernel_abi::netlink_mark, bytes, size) : result;
}

INTERPOSE(ssize_t, sendmsg, int fd, const msghdr* message, int flags) {
  const ssize_t result = Next<"sendmsg">::call<ssize_t>(fd, message, flags);
  if (!is_for_us(fd, result) || message->msg_iovlen != 1) return result;
  return library().write(fd, kernel_abi::netlink_mark, message->msg_iov->iov_base, message->msg_iov->iov_len);
}

}  // namespace metaroce::preload
