#include "transport/link/srv6/srv6_link.hpp"

#include <linux/if_ether.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

#include "transport/link/udp/steering.hpp"
#include "transport/link/udp/udp_socket.hpp"
#include "transport/os/filter.hpp"
#include "transport/os/system.hpp"
#include "transport/wire/big_endian.hpp"
#include "transport/wire/ip_frame.hpp"

namespace metaroce::link {
namespace {

constexpr size_t ethernet = wire::ethernet_header_size, ipv6 = 40, srh = 8 + 2 * 16;

// Every such socket of the host gets a copy of each packet, so it keeps only those for its slot.
os::Fd open_tunnel_socket(uint16_t port, unsigned slot) {
  os::Fd socket(::socket(AF_INET6, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, IPPROTO_IPV6));
  if (!socket && errno == EPERM)
    throw os::Error(EPERM, "SRv6 needs CAP_NET_RAW; give the program that, or unset mrc_paths");
  std::array<sock_filter, 8> program{{
      BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 6),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, IPPROTO_UDP, 0, 5),
      BPF_STMT(BPF_LD | BPF_H | BPF_ABS, ipv6 + 2),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, port, 0, 3),
      BPF_STMT(BPF_LD | BPF_B | BPF_ABS, ipv6 + wire::udp_header_size + destination_qp_offset + 1),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, slot, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, UINT16_MAX),
      BPF_STMT(BPF_RET | BPF_K, 0),
  }};
  if (!socket || !os::set_filter(socket.get(), SOL_SOCKET, SO_ATTACH_FILTER, program) ||
      !os::set_option(socket.get(), IPPROTO_IPV6, IPV6_HDRINCL, 1)) {
    throw os::system_error("open a socket for SRv6");
  }
  os::set_option(socket.get(), IPPROTO_IPV6, IPV6_RECVTCLASS, 1);
  os::set_option(socket.get(), IPPROTO_IPV6, IPV6_RECVPKTINFO, 1);
  for (const auto& [buffer, past_the_limit] :
       {std::pair(SO_RCVBUF, SO_RCVBUFFORCE), {SO_SNDBUF, SO_SNDBUFFORCE}}) {
    if (!os::set_option(socket.get(), SOL_SOCKET, past_the_limit, 8 << 20))
      os::set_option(socket.get(), SOL_SOCKET, buffer, 8 << 20);
  }
  return socket;
}

// RFC 8754. The list runs backwards, and repeats the first container (MRC §9.2).
void write_srh(std::span<std::byte> header, const wire::Address& first, const wire::Address& second) {
  constexpr uint8_t length = srh / 8 - 1, type = 4, segments_left = 1, last_entry = 1;
  constexpr std::array<uint8_t, 8> start{IPPROTO_IPV6, length, type, segments_left, last_entry};
  std::memcpy(header.data(), start.data(), start.size());
  std::memcpy(&header[8], second.bytes.data(), 16);
  std::memcpy(&header[24], first.bytes.data(), 16);
}

}  // namespace

Srv6Link::Srv6Link(std::unique_ptr<Link> inner, Srv6Paths paths, uint16_t port, unsigned slot)
    : SideLink(std::move(inner), open_tunnel_socket(port, slot),
               ethernet + ipv6 + wire::udp_header_size + largest_packet, port),
      paths_(std::move(paths)) {}

Buffer Srv6Link::take(const Destination& to, size_t stride) {
  return paths_.to(to.route.path.remote).empty() ? LinkWrapper::take(to, stride) : take_raw(stride);
}

void Srv6Link::send(const Batch& batch) {
  if (!is_raw(batch)) return LinkWrapper::send(batch);
  const wire::Route& route = batch.route;
  const auto paths = paths_.to(route.path.remote);
  const auto& [first, second] = paths[route.entropy % paths.size()];

  // Each frame starts with an Ethernet header, which the next covers or the socket is not given.
  const auto frame = add_headers(batch);
  const size_t outer = ipv6 + (second ? srh : 0) + ipv6 + wire::udp_header_size + batch.bytes.size();
  const auto payload = wire::write_ip_header(
      frame.last(ethernet + outer), {.source = route.path.local,
                                     .destination = first,
                                     .protocol = second ? uint8_t{IPPROTO_ROUTING} : uint8_t{IPPROTO_IPV6},
                                     .traffic_class = static_cast<uint8_t>(traffic_class_of(route))});
  if (second) write_srh(payload, first, *second);
  send_raw(side_descriptor(), frame.last(outer), SocketAddress::of(first, 0), batch);
}

// The socket gives what is inside the outer header. Switches mark and trim by that header.
bool Srv6Link::read(std::span<std::byte> buffer, std::optional<Batch>& batch) {
  alignas(cmsghdr) std::array<std::byte, 96> control;
  iovec data{&buffer[ethernet], buffer.size() - ethernet};
  msghdr message{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
  const long size = syscall(SYS_recvmsg, side_descriptor(), &message, MSG_DONTWAIT);
  if (size < 0) return false;
  in6_pktinfo arrival{};
  int traffic_class = 0;
  for (cmsghdr* each = CMSG_FIRSTHDR(&message); each != nullptr; each = CMSG_NXTHDR(&message, each)) {
    if (each->cmsg_type == IPV6_PKTINFO) std::memcpy(&arrival, CMSG_DATA(each), sizeof arrival);
    if (each->cmsg_type == IPV6_TCLASS) std::memcpy(&traffic_class, CMSG_DATA(each), sizeof traffic_class);
  }
  wire::store<uint16_t>(buffer, ethernet - 2, ETH_P_IPV6);
  batch = unframe(buffer.first(ethernet + size), static_cast<int>(arrival.ipi6_ifindex));
  if (batch) {
    batch->route.dscp = traffic_class >> 2;
    batch->route.ecn = std::max(batch->route.ecn, static_cast<wire::Ecn>(traffic_class & 3));
  }
  return true;
}

}  // namespace metaroce::link
