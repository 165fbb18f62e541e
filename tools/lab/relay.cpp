// The lab's delay line: frames redirected to a tap device leave by a port when their time has come.
//
//   lab-relay TAP PORT
//
// Each line of input holds the fields of Conditions, in order, and is answered "ok" or "error ...".
// It ends with its input.
#include <fcntl.h>
#include <linux/if_packet.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <map>
#include <random>
#include <vector>

#include "tools/lab/checked.hpp"

namespace {

using metaroce::lab::checked;
using Milliseconds = std::chrono::duration<double, std::milli>;
using Frame = std::vector<uint8_t>;

Milliseconds now() { return std::chrono::steady_clock::now().time_since_epoch(); }

struct Conditions {
  double rate_mbps = 0, burst_bytes = 0, queue_ms = 0, ecn_ms = 0, delay_ms = 0, reorder = 0, reorder_ms = 0;
  double trim_ms = 0;
};

// RFC 3168: only a packet of an ECN-capable transport can be marked.
void mark_congestion(Frame& frame) {
  constexpr size_t ethernet = 14, smallest_ip_header = 20;
  if (frame.size() < ethernet + smallest_ip_header) return;
  const int type = frame[12] << 8 | frame[13];
  uint8_t* ip = &frame[ethernet];
  if (type == ETH_P_IPV6 && (ip[1] & 0x30)) ip[1] |= 0x30;
  if (type == ETH_P_IP && (ip[1] & 3)) {
    // RFC 1624: the header's sum grows by as much as this byte does.
    uint32_t sum = static_cast<uint16_t>(~(ip[10] << 8 | ip[11])) + (3 - (ip[1] & 3));
    sum = ~(sum + (sum >> 16));
    ip[1] |= 3;
    ip[10] = sum >> 8;
    ip[11] = sum;
  }
}

// As in Ultra Ethernet §4.1, with the DSCPs that the settings have by default: IP's length shrinks, and UDP's
// stays. False: the packet is not trimmable, or no longer than its headers.
bool trim(Frame& frame) {
  constexpr size_t ethernet = 14, kept_after_ip = 8 + 32;
  constexpr int trimmable = 26, trimmed = 44;
  if (frame.size() <= ethernet + 40 + kept_after_ip) return false;
  const int type = frame[12] << 8 | frame[13];
  uint8_t* const ip = &frame[ethernet];
  if (type == ETH_P_IPV6 && ((ip[0] & 0xF) << 2 | ip[1] >> 6) == trimmable && ip[6] == IPPROTO_UDP) {
    ip[0] = 0x60 | trimmed >> 2;
    ip[1] = (ip[1] & 0x3F) | (trimmed & 3) << 6;
    ip[4] = 0;
    ip[5] = kept_after_ip;
    frame.resize(ethernet + 40 + kept_after_ip);
    return true;
  }
  if (type != ETH_P_IP || ip[0] != 0x45 || ip[1] >> 2 != trimmable) return false;
  ip[1] = (ip[1] & 3) | trimmed << 2;
  ip[2] = ip[10] = ip[11] = 0;
  ip[3] = 20 + kept_after_ip;
  uint32_t sum = 0;
  for (size_t i = 0; i < 20; i += 2) sum += ip[i] << 8 | ip[i + 1];
  sum = 0xFFFF - sum % 0xFFFF;
  ip[10] = sum >> 8;
  ip[11] = sum;
  frame.resize(ethernet + 20 + kept_after_ip);
  return true;
}

// A token bucket like the kernel's tbf, and then the wire.
class DelayLine {
 public:
  Conditions conditions;

  void push(Frame frame) {
    Milliseconds leaves = now();
    if (conditions.rate_mbps > 0) {
      const Milliseconds burst = time_to_send(conditions.burst_bytes);
      const Milliseconds finished = std::max(busy_until_, leaves) + time_to_send(frame.size());
      const Milliseconds queued = std::max(finished - burst - leaves, Milliseconds(0));
      if (conditions.trim_ms > 0 && queued > Milliseconds(conditions.trim_ms) && trim(frame)) {
        busy_until_ += time_to_send(frame.size());  // It jumps the queue.
      } else {
        if (queued > Milliseconds(conditions.queue_ms) + burst) return;
        if (conditions.ecn_ms > 0 && queued > Milliseconds(conditions.ecn_ms)) mark_congestion(frame);
        busy_until_ = finished;
        leaves += queued;
      }
    }
    const bool held = std::bernoulli_distribution(conditions.reorder)(random_);
    leaves += Milliseconds(conditions.delay_ms + (held ? conditions.reorder_ms : 0));
    if (bytes_ > most_bytes) return;
    bytes_ += frame.size();
    frames_.emplace(leaves, std::move(frame));
  }

  // Returns the time until the next frame is due.
  Milliseconds send_due(int port) {
    for (const Milliseconds start = now(); !frames_.empty(); frames_.erase(frames_.begin())) {
      const auto& [due, frame] = *frames_.begin();
      if (due > start) return std::max(due - now(), Milliseconds(0));
      send(port, frame.data(), frame.size(), MSG_DONTWAIT);  // A port that is down loses it.
      bytes_ -= frame.size();
    }
    return std::chrono::hours(1);
  }

 private:
  static constexpr size_t most_bytes = 256 << 20;

  Milliseconds time_to_send(double bytes) const { return Milliseconds(bytes / (125 * conditions.rate_mbps)); }

  std::multimap<Milliseconds, Frame> frames_;
  size_t bytes_ = 0;
  Milliseconds busy_until_{0};
  std::minstd_rand random_{std::random_device()()};
};

int open_tap(const char* name) {
  const int tap = checked(open("/dev/net/tun", O_RDWR | O_NONBLOCK), "/dev/net/tun");
  ifreq request{};
  std::snprintf(request.ifr_name, IFNAMSIZ, "%s", name);
  request.ifr_flags = IFF_TAP | IFF_NO_PI;
  checked(ioctl(tap, TUNSETIFF, &request), name);
  return tap;
}

int open_port(const char* name) {
  const int port = checked(socket(AF_PACKET, SOCK_RAW, 0), "packet socket");
  // Past the filter that would hand us our own frames again.
  const int on = 1;
  checked(setsockopt(port, SOL_PACKET, PACKET_QDISC_BYPASS, &on, sizeof on), "packet socket");
  const int buffer = 4 << 20;
  checked(setsockopt(port, SOL_SOCKET, SO_SNDBUF, &buffer, sizeof buffer), "packet socket");
  const sockaddr_ll address{.sll_family = AF_PACKET, .sll_ifindex = static_cast<int>(if_nametoindex(name))};
  checked(bind(port, reinterpret_cast<const sockaddr*>(&address), sizeof address), name);
  return port;
}

bool read_conditions(Conditions& c) {
  return std::scanf("%lf %lf %lf %lf %lf %lf %lf %lf", &c.rate_mbps, &c.burst_bytes, &c.queue_ms, &c.ecn_ms,
                    &c.delay_ms, &c.reorder, &c.reorder_ms, &c.trim_ms) == 8;
}

void relay(int tap, int port) {
  prctl(PR_SET_TIMERSLACK, 1000);
  DelayLine line;
  Frame buffer(1 << 16);
  for (;;) {
    const auto wait = std::chrono::duration_cast<std::chrono::nanoseconds>(line.send_due(port)).count();
    const timespec timeout{wait / 1'000'000'000, wait % 1'000'000'000};
    std::array<pollfd, 2> events{{{STDIN_FILENO, POLLIN, 0}, {tap, POLLIN, 0}}};
    ppoll(events.data(), events.size(), &timeout, nullptr);
    if (events[0].revents) {
      if (!read_conditions(line.conditions)) return;
      std::puts("ok");
      std::fflush(stdout);
    }
    // A bounded batch, so that a flood does not hold up the frames that are due.
    for (int count = 0; events[1].revents && count < 64; ++count) {
      const ssize_t size = read(tap, buffer.data(), buffer.size());
      if (size <= 0) break;
      line.push(Frame(buffer.begin(), buffer.begin() + size));
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: lab-relay TAP PORT");
  relay(open_tap(argv[1]), open_port(argv[2]));
  return 0;
} catch (const std::exception& error) {
  std::printf("error %s\n", error.what());
  return 1;
}
