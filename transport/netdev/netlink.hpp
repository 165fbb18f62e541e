// A libnl socket to the kernel's routing. Only this folder's sources include it.
#pragma once

#include <netlink/netlink.h>

#include <cerrno>
#include <memory>
#include <string>

#include "transport/os/error.hpp"

namespace metaroce::netdev {

using Netlink = std::unique_ptr<nl_sock, decltype(&nl_socket_free)>;

inline void check(int result) {
  if (result >= 0) return;
  throw os::Error(EIO, std::string("cannot read the network interfaces (") + nl_geterror(result) +
                           "): allow netlink sockets, or raise the limit on open files");
}

inline Netlink connect_netlink() {
  Netlink netlink(nl_socket_alloc(), nl_socket_free);
  check(netlink ? nl_connect(netlink.get(), NETLINK_ROUTE) : -NLE_NOMEM);
  return netlink;
}

}  // namespace metaroce::netdev
