#include "transport/link/udp/trimmed_link.hpp"

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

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

bool TrimmedLink::read(std::span<std::byte> buffer, std::optional<Batch>& batch) {
  sockaddr_ll source{};
  socklen_t source_size = sizeof source;
  const long size = syscall(SYS_recvfrom, side_descriptor(), buffer.data(), buffer.size(), MSG_DONTWAIT,
                            &source, &source_size);
  if (size >= 0) batch = unframe(buffer.first(size), source.sll_ifindex);
  return size >= 0;
}

}  // namespace metaroce::link
