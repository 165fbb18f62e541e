// The UDP ceiling: the least that any transport on UDP sockets must do to write to remote memory.
//
//   udp-ceiling receive ADDRESS PAYLOAD SECONDS
//   udp-ceiling send ADDRESS PAYLOAD SECONDS
//
// The sender cuts a 1 MiB buffer into packets with a header and a CRC, and sends them in GSO batches. It
// builds them in a ring of pages that the kernel only borrows, and that is larger than the receiver's queue.
// The receiver takes GRO batches, checks each CRC and
// copies the payload to its place. There are no acks, windows or resends. The receiver prints its Gbit/s.
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/udp.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <string>
#include <vector>

#include "tools/lab/checked.hpp"
#include "transport/protection/mcrc.hpp"

namespace {

using metaroce::lab::checked;
namespace protection = metaroce::protection;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr size_t message_size = 1 << 20;
constexpr size_t largest_batch = 65507;
constexpr size_t most_segments = 64;
constexpr size_t batches_a_call = 2;
constexpr Seconds warm_up(0.25);

// As long as that of a Write.
struct Header {
  uint64_t offset;
  std::array<uint8_t, 40> rest;
};

size_t packet_size(size_t payload) { return sizeof(Header) + payload + protection::mcrc_size; }

void set_option(int socket, int level, int name, int value) {
  checked(setsockopt(socket, level, name, &value, sizeof value), "setsockopt");
}

void send_batches(int socket, size_t payload, Seconds duration) {
  constexpr size_t chunk = 64 << 10, huge_page = 2 << 20, ring_size = 6 * huge_page;
  const size_t size = packet_size(payload), length = size * std::min(most_segments, largest_batch / size);
  set_option(socket, SOL_UDP, UDP_SEGMENT, size);
  const std::vector<std::byte> source(message_size, std::byte{7});
  alignas(huge_page) static std::array<std::byte, ring_size> ring;
  madvise(ring.data(), ring.size(), MADV_HUGEPAGE);
  std::array<int, 2> ends{};
  checked(pipe(ends.data()), "pipe");
  Header header{};
  size_t batches = 0;
  for (const auto end = Clock::now() + duration; Clock::now() < end;) {
    std::byte* const batch = &ring[batches++ * chunk % ring_size];
    for (std::byte* packet = batch; packet < batch + length; packet += size) {
      std::memcpy(packet, &header, sizeof header);
      protection::fill_and_seal({packet, size}, {packet + sizeof header, payload}, &source[header.offset]);
      header.offset = (header.offset + payload) % message_size;
    }
    const iovec pages{batch, length};
    checked(vmsplice(ends[1], &pages, 1, 0), "vmsplice");
    const ssize_t sent = splice(ends[0], nullptr, socket, nullptr, length, 0);
    if (sent < 0 && errno == ECONNREFUSED) return;  // The receiver has had enough.
    checked(sent, "splice");
  }
}

// Returns the bytes placed. Nothing holds the sender back, so it may overwrite a packet that still waits.
size_t place(const std::byte* batch, size_t size, size_t payload, std::vector<std::byte>& target) {
  size_t placed = 0;
  for (; size >= packet_size(payload); batch += packet_size(payload), size -= packet_size(payload)) {
    Header header;
    std::memcpy(&header, batch, sizeof header);
    if (!protection::is_intact({batch, packet_size(payload)}) || header.offset > target.size() - payload)
      continue;
    std::memcpy(&target[header.offset], batch + sizeof header, payload);
    placed += payload;
  }
  return placed;
}

void receive_batches(int socket, size_t payload, Seconds duration) {
  set_option(socket, SOL_UDP, UDP_GRO, 1);
  std::vector<std::byte> target(message_size);
  alignas(4096) static std::array<std::byte, batches_a_call << 16> buffers;
  std::array<iovec, batches_a_call> parts;
  std::array<mmsghdr, batches_a_call> batches{};
  for (size_t index = 0; index < batches_a_call; ++index) {
    parts[index] = {&buffers[index << 16], 1 << 16};
    batches[index].msg_hdr = {.msg_iov = &parts[index], .msg_iovlen = 1};
  }
  std::puts("ready");
  std::fflush(stdout);
  checked(recv(socket, buffers.data(), buffers.size(), 0), "recv");

  const auto start = Clock::now() + warm_up;
  size_t placed = 0;
  for (auto now = Clock::now(); now < start + duration; now = Clock::now()) {
    if (now < start) placed = 0;
    const int count = recvmmsg(socket, batches.data(), batches.size(), MSG_DONTWAIT, nullptr);
    for (int index = 0; index < count; ++index) {
      placed += place(&buffers[index << 16], batches[index].msg_len, payload, target);
    }
  }
  std::printf("%f\n", placed * 8e-9 / duration.count());
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string role = argc == 5 ? argv[1] : "";
  sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(2767)};
  if ((role != "receive" && role != "send") || inet_pton(AF_INET, argv[2], &address.sin_addr) != 1) {
    throw std::invalid_argument("usage: udp-ceiling receive|send ADDRESS PAYLOAD SECONDS");
  }
  const size_t payload = std::stoul(argv[3]);
  const Seconds duration(std::stod(argv[4]));
  if (payload == 0 || payload > 8192 || message_size % payload != 0) {
    throw std::invalid_argument("the payload must be a power of two, at most 8192");
  }

  const int udp = checked(socket(AF_INET, SOCK_DGRAM, 0), "socket");
  set_option(udp, SOL_SOCKET, role == "receive" ? SO_RCVBUF : SO_SNDBUF, 1 << 20);
  const auto* name = reinterpret_cast<const sockaddr*>(&address);
  if (role == "receive") {
    checked(bind(udp, name, sizeof address), "bind");
    receive_batches(udp, payload, duration);
  } else {
    checked(connect(udp, name, sizeof address), "connect");
    send_batches(udp, payload, duration + 2 * warm_up);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "udp-ceiling: %s\n", error.what());
  return 1;
}
