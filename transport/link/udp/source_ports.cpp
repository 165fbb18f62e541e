#include "transport/link/udp/source_ports.hpp"

#include <algorithm>
#include <random>

#include "transport/link/udp/udp_socket.hpp"
#include "transport/os/system.hpp"

namespace metaroce::link {
namespace {

constexpr unsigned first_port = 49152;
constexpr unsigned port_count = 65536 - first_port;

}  // namespace

SourcePorts::SourcePorts(unsigned count, int last_resort)
    : sockets_(std::max(count, 1U)), last_resort_(last_resort), next_port_(std::random_device()()) {}

int SourcePorts::open(size_t index) {
  if (calls_until_retry_ == 0) {
    sockets_[index] = bind_next();
    if (!sockets_[index]) calls_until_retry_ = 4096;
  } else {
    --calls_until_retry_;
  }
  // Fewer paths are better than none.
  for (size_t i = 0; i < sockets_.size(); ++i) {
    if (const os::Fd& socket = sockets_[(index + i) % sockets_.size()]) return socket.get();
  }
  return last_resort_;
}

os::Fd SourcePorts::bind_next() {
  os::Fd socket = open_udp_socket();
  if (!socket) return {};
  refuse_to_receive(socket.get());
  for (unsigned tried = 0; tried < port_count; ++tried) {
    if (bind_port(socket.get(), first_port + next_port_++ % port_count)) return socket;
    if (errno != EADDRINUSE) break;
  }
  return {};
}

}  // namespace metaroce::link
