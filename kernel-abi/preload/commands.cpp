// The two ways in which rdma-core talks to a kernel without naming a path.
#include <linux/netlink.h>
#include <sys/socket.h>

#include "kernel-abi/preload/interpose.hpp"
#include "kernel-abi/preload/route.hpp"
#include "transport/os/preload.hpp"

namespace metaroce::preload {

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

// libibverbs reads sysfs only if it cannot ask the kernel, which does not know our devices.
// Tools that do without libibverbs, such as `rdma`, keep their socket.
INTERPOSE(int, socket, int family, int type, int protocol) {
  if (family == AF_NETLINK && protocol == NETLINK_RDMA) {
    if (const auto tell_provider = metaroce_preload.before_device_list.load()) tell_provider();
    if (void* const verbs = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD)) {
      dlclose(verbs);
      errno = EPROTONOSUPPORT;
      return -1;
    }
  }
  return Next<"socket">::call<int>(family, type, protocol);
}

}  // namespace metaroce::preload
