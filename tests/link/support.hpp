// Real processes, ports and packets for the link's tests.
#pragma once

#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <functional>
#include <random>
#include <vector>

#include "tests/support/catch.hpp"
#include "transport/link/batcher.hpp"
#include "transport/link/udp/steering.hpp"
#include "transport/link/udp/udp_link.hpp"
#include "transport/link/udp/udp_socket.hpp"

namespace metaroce::link::test {

using Bytes = std::vector<std::byte>;
constexpr uint8_t write_opcode = 0xc6;

inline wire::Address address(const char* text) { return wire::Address::parse(text).value(); }

// Below the range that the kernel gives out, so that it stays free.
inline uint16_t free_port() {
  for (;;) {
    const uint16_t port = 10000 + std::random_device()() % 20000;
    if (bind_port(open_udp_socket().get(), port)) return port;
  }
}

inline bool readable(int fd, int timeout_ms = 60'000) {
  pollfd polled{fd, POLLIN};
  return poll(&polled, 1, timeout_ms) == 1;
}

inline Bytes packet(uint32_t qp, size_t size = 32, uint8_t fill = 0, uint8_t opcode = write_opcode) {
  Bytes bytes(size, std::byte{fill});
  const std::array<uint32_t, 2> header{htonl(opcode << 24), htonl(qp)};
  std::memcpy(bytes.data(), header.data(), sizeof header);
  return bytes;
}

inline void send(Link& link, const wire::Route& route, const std::vector<Bytes>& packets) {
  Batcher batcher(link);
  for (const Bytes& bytes : packets) {
    std::ranges::copy(
        bytes, batcher.reserve({route, wire::receiver_of(destination_of(bytes))}, bytes.size()).begin());
    batcher.commit();
  }
  batcher.flush();
}

inline void send_raw(int socket, uint16_t port, const Bytes& bytes, const char* to = "127.0.0.1") {
  const auto destination = SocketAddress::of(address(to), port);
  sendto(socket, bytes.data(), bytes.size(), 0, &destination.any, destination.size());
}

struct Received {
  wire::Route route;
  Bytes bytes;
};

// Fewer only if they do not come.
inline std::vector<Received> receive(Link& link, size_t count) {
  std::vector<Received> packets;
  while (packets.size() < count && readable(link.descriptor())) {
    for (const Batch& batch : link.receive()) {
      batch.for_each(
          [&](wire::Bytes bytes) { packets.push_back({batch.route, {bytes.begin(), bytes.end()}}); });
    }
  }
  return packets;
}

// A link that is alone on a port, and so talks to itself.
struct Loop {
  explicit Loop(unsigned source_ports = 8)
      : link(std::make_unique<UdpLink>(slot, group.port(), source_ports)) {
    link->set_snapshot(std::make_shared<netdev::Snapshot>(netdev::Snapshot::take()));
  }

  PortGroup group{free_port()};
  Slot slot = group.claim().value();
  std::unique_ptr<Link> link;
  wire::Route route{{address("127.0.0.1"), address("127.0.0.1"), 1}};
};

inline std::vector<int> open_descriptors() {
  std::vector<int> all;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    all.push_back(std::stoi(entry.path().filename()));
  }
  return all;
}

// While it lives, the process can open nothing.
class NoDescriptorsLeft {
 public:
  NoDescriptorsLeft() {
    getrlimit(RLIMIT_NOFILE, &before_);
    const rlimit low{static_cast<rlim_t>(std::ranges::max(open_descriptors())) + 1, before_.rlim_max};
    setrlimit(RLIMIT_NOFILE, &low);
    while (os::Fd filler{dup(STDERR_FILENO)}) fillers_.push_back(std::move(filler));
  }
  ~NoDescriptorsLeft() { setrlimit(RLIMIT_NOFILE, &before_); }

 private:
  rlimit before_{};
  std::vector<os::Fd> fillers_;
};

// A forked process, killed when this ends. Its status is what `body` returns, or the code of its Error.
class Child {
 public:
  explicit Child(const std::function<int()>& body) : pid_(fork()) {
    if (pid_ != 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
      _exit(body());
    } catch (const os::Error& error) {
      _exit(error.code);
    } catch (...) {
      _exit(255);
    }
  }
  Child(const Child&) = delete;
  ~Child() { kill(); }

  int wait() {
    int status = 0;
    waitpid(std::exchange(pid_, 0), &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
  }
  void kill() {
    if (pid_ > 0 && ::kill(pid_, SIGKILL) == 0) wait();
  }
  void stop() const {
    ::kill(pid_, SIGSTOP);
    waitpid(pid_, nullptr, WUNTRACED);
  }

 private:
  pid_t pid_;
};

}  // namespace metaroce::link::test
