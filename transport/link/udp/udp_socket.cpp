#include "transport/link/udp/udp_socket.hpp"

#include <netinet/udp.h>

#include <climits>
#include <cstring>

#include "transport/os/filter.hpp"
#include "transport/os/system.hpp"

namespace metaroce::link {
namespace {

// The kernel cuts a request down to its limit, which only a privileged process may pass.
void enlarge(int socket, int buffer, int past_the_limit) {
  constexpr int ample = 16 << 20;
  os::set_option(socket, SOL_SOCKET, buffer, INT_MAX / 2);
  if (os::get_option(socket, SOL_SOCKET, buffer) < ample)
    os::set_option(socket, SOL_SOCKET, past_the_limit, ample);
}

}  // namespace

SocketAddress SocketAddress::of(const wire::Address& address, uint16_t port, int interface) {
  SocketAddress result{};
  if (address.is_v4()) {
    result.v4 = {.sin_family = AF_INET, .sin_port = htons(port)};
    std::memcpy(&result.v4.sin_addr, &address.bytes[12], sizeof(in_addr));
  } else {
    result.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    std::memcpy(&result.v6.sin6_addr, address.bytes.data(), sizeof(in6_addr));
    if (address.is_link_local_v6()) result.v6.sin6_scope_id = interface;
  }
  return result;
}

wire::Address SocketAddress::address() const {
  return any.sa_family == AF_INET ? wire::Address::from_v4(&v4.sin_addr)
                                  : wire::Address::from_bytes(&v6.sin6_addr);
}

os::Fd open_udp_socket(int family) {
  os::Fd fd = os::open_socket(family, SOCK_DGRAM | SOCK_NONBLOCK);
  if (!fd) return errno == EAFNOSUPPORT && family == AF_INET6 ? open_udp_socket(AF_INET) : os::Fd();
  os::set_option(fd.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  // Only the interface's MTU counts. One learnt from a router would outlast its fault by minutes.
  os::set_option(fd.get(), IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_PROBE);
  os::set_option(fd.get(), IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_PROBE);
  os::set_option(fd.get(), IPPROTO_IPV6, IPV6_DONTFRAG, 1);
  enlarge(fd.get(), SO_SNDBUF, SO_SNDBUFFORCE);
  return fd;
}

bool bind_port(int socket, uint16_t port) {
  SocketAddress anywhere = SocketAddress::of({}, port);
  anywhere.any.sa_family = os::get_option(socket, SOL_SOCKET, SO_DOMAIN);
  return bind(socket, &anywhere.any, anywhere.size()) == 0;
}

uint16_t bound_port(int socket) {
  SocketAddress address{};
  socklen_t size = sizeof address;
  getsockname(socket, &address.any, &size);
  return address.port();
}

void prepare_to_receive(int socket) {
  os::set_option(socket, SOL_SOCKET, SO_REUSEPORT, 1);
  os::set_option(socket, IPPROTO_UDP, UDP_GRO, 1);
  os::set_option(socket, IPPROTO_UDP, UDP_NO_CHECK6_RX, 1);  // The mCRC stands in for the checksum (§8).
  os::set_option(socket, SOL_SOCKET, SO_TIMESTAMPNS, 1);
  os::set_option(socket, IPPROTO_IP, IP_RECVTOS, 1);
  os::set_option(socket, IPPROTO_IPV6, IPV6_RECVTCLASS, 1);
  // The IPv6 option reports IPv4 packets too.
  if (!os::set_option(socket, IPPROTO_IPV6, IPV6_RECVPKTINFO, 1))
    os::set_option(socket, IPPROTO_IP, IP_PKTINFO, 1);
  enlarge(socket, SO_RCVBUF, SO_RCVBUFFORCE);
}

void show_flow_labels(int socket) { os::set_option(socket, IPPROTO_IPV6, ipv6_flow_info, 1); }

void refuse_to_receive(int socket) {
  sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
  os::set_filter(socket, SOL_SOCKET, SO_ATTACH_FILTER, {&drop, 1});
}

}  // namespace metaroce::link
