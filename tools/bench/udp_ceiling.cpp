// The UDP ceiling: the least that any transport on UDP sockets must do to write to remote memory.
//
//   udp-ceiling receive ADDRESS PAYLOAD SECONDS
//   udp-ceiling iovec|staging ADDRESS PAYLOAD SECONDS
//
// The sender cuts a 1 MiB buffer into packets with a header and a CRC, and sends them in GSO batches: from
// where they lie, or copied to one staging buffer. The receiver takes GRO batches, checks each CRC and
// copies the payload to its place. There are no acks, windows or resends. The receiver prints its Gbit/s.
#include <arpa/inet.h>
#include <isa-l/crc.h>
#include <netinet/udp.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <string>
#include <vector>

#include "tools/lab/checked.hpp"

namespace {

using metaroce::lab::checked;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr size_t message_size = 1 << 20;
constexpr size_t largest_batch = 65507;
constexpr size_t most_segments = 64;
constexpr size_t batches_a_call = 8;
constexpr Seconds warm_up(0.25);

// As long as that of a Write.
struct Header {
  uint64_t offset;
  std::array<uint8_t, 40> rest;
};
using Crc = uint32_t;

size_t packet_size(size_t payload) { return sizeof(Header) + payload + sizeof(Crc); }

Crc crc(Crc so_far, const void* bytes, size_t size) {
  return crc32_gzip_refl(so_far, static_cast<const uint8_t*>(bytes), size);
}

void set_option(int socket, int level, int name, int value) {
  checked(setsockopt(socket, level, name, &value, sizeof value), "setsockopt");
}

void send_batches(int socket, size_t payload, bool staging, Seconds duration) {
  const size_t count = std::min(most_segments, largest_batch / packet_size(payload));
  set_option(socket, SOL_UDP, UDP_SEGMENT, packet_size(payload));
  std::vector<uint8_t> source(message_size), staged(count * packet_size(payload));
  std::iota(source.begin(), source.end(), 0);

  // A packet's CRC lies just before the next one's header, so two iovecs a packet are enough.
  std::vector<uint8_t> seams(count * (sizeof(Header) + sizeof(Crc)));
  std::vector<iovec> parts;
  Header header{};
  for (const auto end = Clock::now() + duration; Clock::now() < end;) {
    uint8_t* out = staging ? staged.data() : seams.data();
    parts.assign(1, {out, staging ? staged.size() : sizeof header});
    for (size_t packet = 0; packet < count; ++packet) {
      uint8_t* data = &source[header.offset];
      std::memcpy(out, &header, sizeof header);
      Crc sum;
      if (staging) {
        std::memcpy(out + sizeof header, data, payload);
        sum = crc(0, out, sizeof header + payload);
        out += sizeof header + payload;
      } else {
        sum = crc(crc(0, out, sizeof header), data, payload);
        out += sizeof header;
        parts.push_back({data, payload});
        parts.push_back({out, sizeof sum + (packet + 1 < count ? sizeof header : 0)});
      }
      std::memcpy(out, &sum, sizeof sum);
      out += sizeof sum;
      header.offset = (header.offset + payload) % message_size;
    }
    const msghdr batch{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
    const ssize_t sent = sendmsg(socket, &batch, 0);
    if (sent < 0 && errno == ECONNREFUSED) return;  // The receiver has had enough.
    checked(sent, "sendmsg");
  }
}

// Returns the bytes placed.
size_t place(const uint8_t* batch, size_t size, size_t payload, std::vector<uint8_t>& target) {
  size_t placed = 0;
  for (; size >= packet_size(payload); batch += packet_size(payload), size -= packet_size(payload)) {
    Header header;
    Crc sum;
    std::memcpy(&header, batch, sizeof header);
    std::memcpy(&sum, batch + sizeof header + payload, sizeof sum);
    if (sum != crc(0, batch, sizeof header + payload) || header.offset > target.size() - payload) {
      throw std::runtime_error("a packet arrived damaged");
    }
    std::memcpy(&target[header.offset], batch + sizeof header, payload);
    placed += payload;
  }
  return placed;
}

void receive_batches(int socket, size_t payload, Seconds duration) {
  set_option(socket, SOL_UDP, UDP_GRO, 1);
  std::vector<uint8_t> target(message_size), buffers(batches_a_call << 16);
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
  if ((role != "receive" && role != "iovec" && role != "staging") ||
      inet_pton(AF_INET, argv[2], &address.sin_addr) != 1) {
    throw std::invalid_argument("usage: udp-ceiling receive|iovec|staging ADDRESS PAYLOAD SECONDS");
  }
  const size_t payload = std::stoul(argv[3]);
  const Seconds duration(std::stod(argv[4]));
  if (payload == 0 || payload > 8192 || message_size % payload != 0) {
    throw std::invalid_argument("the payload must be a power of two, at most 8192");
  }

  const int udp = checked(socket(AF_INET, SOCK_DGRAM, 0), "socket");
  set_option(udp, SOL_SOCKET, role == "receive" ? SO_RCVBUF : SO_SNDBUF, 4 << 20);
  const auto* name = reinterpret_cast<const sockaddr*>(&address);
  if (role == "receive") {
    checked(bind(udp, name, sizeof address), "bind");
    receive_batches(udp, payload, duration);
  } else {
    checked(connect(udp, name, sizeof address), "connect");
    send_batches(udp, payload, role == "staging", duration + 2 * warm_up);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "udp-ceiling: %s\n", error.what());
  return 1;
}
