// UDP sockets as the transport wants them. One of AF_INET6 serves IPv4 as well.
#pragma once

#include <netinet/in.h>

#include <cstdint>

#include "transport/os/fd.hpp"
#include "transport/wire/address.hpp"

namespace metaroce::link {

// In every network namespace.
constexpr int loopback_index = 1;

// IPV6_FLOWINFO. Some releases of Linux's headers hide it beside libc's, which lack it.
constexpr int ipv6_flow_info = 11;

union SocketAddress {
  sockaddr any;
  sockaddr_in v4;
  sockaddr_in6 v6;

  static SocketAddress of(const wire::Address& address, uint16_t port, int interface = 0);
  socklen_t size() const { return any.sa_family == AF_INET ? sizeof v4 : sizeof v6; }
  wire::Address address() const;
  uint16_t port() const { return ntohs(v4.sin_port); }
};

inline int traffic_class_of(const wire::Route& route) {
  return (route.dscp & 0x3f) << 2 | static_cast<int>(route.ecn);
}

// A socket that never fragments: of AF_INET where the kernel has no IPv6. Empty, with errno, on failure.
os::Fd open_udp_socket(int family = AF_INET6);
// To every address of the host.
bool bind_port(int socket, uint16_t port);
// 0 if it is not bound.
uint16_t bound_port(int socket);
// Makes it fit to share a port, and to receive whole batches with their routes.
void prepare_to_receive(int socket);
// Adds IPv6's flow label to those routes.
void show_flow_labels(int socket);
// Makes it drop all that arrives.
void refuse_to_receive(int socket);

}  // namespace metaroce::link
