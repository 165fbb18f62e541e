// Preloaded after ours, it plays a kernel that has RDMA netlink.
#include <linux/netlink.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

extern "C" [[gnu::visibility("default")]] int socket(int family, int type, int protocol) noexcept {
  if (family == AF_NETLINK && protocol == NETLINK_RDMA) protocol = NETLINK_ROUTE;
  return static_cast<int>(syscall(SYS_socket, family, type, protocol));
}
