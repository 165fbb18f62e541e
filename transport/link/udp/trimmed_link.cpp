#include "transport/link/udp/trimmed_link.hpp"

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <tuple>

#include "transport/link/udp/steering.hpp"
#include "transport/os/filter.hpp"
#include "transport/os/system.hpp"
#include "transport/wire/ip_frame.hpp"

namespace metaroce::link {
namespace {

constexpr uint32_t ip = wire::ethernet_header_size;

// Takes a frame of this family if it is for the slot, and its UDP length is more than IP's leaves room for.
// Any other goes on to the instructions that follow.
void add_family(std::vector<sock_filter>& program, bool is_v4, uint16_t port, unsigned slot) {
  const uint32_t udp = ip + (is_v4 ? 20 : 40);
  const size_t start = program.size();
  const auto add = [&](uint16_t code, uint32_t value) { program.push_back({code, 0, 0, value}); };
  const auto require = [&](uint16_t size, uint32_t at, uint32_t value) {
    add(BPF_LD | size | BPF_ABS, at);
    add(BPF_JMP | BPF_JEQ | BPF_K, value);
  };
  require(BPF_H, ip - 2, is_v4 ? ETH_P_IP : ETH_P_IPV6);
  require(BPF_B, ip + (is_v4 ? 9 : 6), IPPROTO_UDP);
  require(BPF_H, udp + 2, port);
  require(BPF_B, udp + wire::udp_header_size + destination_qp_offset + 1, slot);
  add(BPF_LD | BPF_H | BPF_ABS, ip + (is_v4 ? 2 : 4));
  add(BPF_MISC | BPF_TAX, 0);
  add(BPF_LD | BPF_H | BPF_ABS, udp + 4);
  add(BPF_ALU | BPF_ADD, is_v4 ? 20 : 0);
  add(BPF_JMP | BPF_JGT | BPF_X, 0);
  add(BPF_RET | BPF_K, TrimmedLink::frame_size);
  for (size_t i = start; i < program.size(); ++i) {
    if (BPF_CLASS(program[i].code) == BPF_JMP) program[i].jf = program.size() - i - 1;
  }
}

os::Fd open_raw_socket(int family) {
  os::Fd socket = os::open_socket(family, SOCK_RAW | SOCK_NONBLOCK, IPPROTO_RAW);
  refuse_to_receive(socket.get());
  return socket;
}

}  // namespace

os::Fd open_trimmed_socket(uint16_t port, unsigned slot) {
  os::Fd socket(::socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!socket) return {};
  std::vector<sock_filter> program;
  for (const bool is_v4 : {true, false}) add_family(program, is_v4, port, slot);
  program.push_back(BPF_STMT(BPF_RET | BPF_K, 0));
  os::set_option(socket.get(), SOL_PACKET, PACKET_IGNORE_OUTGOING, 1);
  os::set_option(socket.get(), SOL_SOCKET, SO_RCVBUF, 4 << 20);
  const sockaddr_ll everywhere{.sll_family = AF_PACKET, .sll_protocol = htons(ETH_P_ALL)};
  if (!os::set_filter(socket.get(), SOL_SOCKET, SO_ATTACH_FILTER, program) ||
      bind(socket.get(), reinterpret_cast<const sockaddr*>(&everywhere), sizeof everywhere) != 0) {
    return {};
  }
  return socket;
}

TrimmedLink::TrimmedLink(std::unique_ptr<Link> inner, os::Fd socket, uint16_t port)
    : SideLink(std::move(inner), std::move(socket), frame_size, port),
      raw_v4_(open_raw_socket(AF_INET)),
      raw_v6_(open_raw_socket(AF_INET6)) {}

Buffer TrimmedLink::take(const Destination& to, size_t stride) {
  return to.route.udp_length == 0 ? LinkWrapper::take(to, stride) : take_raw(stride);
}

void TrimmedLink::send(const Batch& batch) {
  if (!is_raw(batch)) return LinkWrapper::send(batch);
  const wire::Path& path = batch.route.path;
  const int socket = (path.remote.is_v4() ? raw_v4_ : raw_v6_).get();
  // The kernel routes by the socket's source, not by the header's. A raw socket can be bound again.
  os::set_option(socket, SOL_SOCKET, SO_BINDTOIFINDEX, snapshot().forced_exit(path));
  const SocketAddress from = SocketAddress::of(path.local, 0, path.interface);
  std::ignore = bind(socket, &from.any, from.size());
  const size_t size = wire::ip_header_size(path.remote) + wire::udp_header_size + batch.bytes.size();
  send_raw(socket, add_headers(batch).last(size), SocketAddress::of(path.remote, 0, path.interface), batch);
}

bool TrimmedLink::read(std::span<std::byte> buffer, std::optional<Batch>& batch) {
  sockaddr_ll source{};
  socklen_t source_size = sizeof source;
  const long size = syscall(SYS_recvfrom, side_descriptor(), buffer.data(), buffer.size(), MSG_DONTWAIT,
                            &source, &source_size);
  if (size >= 0) batch = unframe(buffer.first(size), source.sll_ifindex);
  return size >= 0;
}

}  // namespace metaroce::link
