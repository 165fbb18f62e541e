#include "transport/link/udp/source_ports.hpp"

#include <netinet/udp.h>

#include <algorithm>
#include <random>

#include "transport/link/udp/udp_socket.hpp"
#include "transport/os/system.hpp"

namespace metaroce::link {
namespace {

constexpr unsigned first_port = 49152;
constexpr unsigned port_count = 65536 - first_port;

}  // namespace

SourcePorts::SourcePorts(unsigned count, int last_resort, Headers headers)
    : sockets_(std::max(count, 1U)),
      last_resort_(last_resort),
      headers_(headers),
      next_port_(std::random_device()()) {}

int SourcePorts::find_or_open(size_t index, int interface) try {
  Pool& pool = interface == 0 ? sockets_ : bound_.try_emplace(interface, sockets_.size()).first->second;
  if (pool[index]) return pool[index].get();
  if (calls_until_retry_ == 0) {
    pool[index] = SourcePort(bind_next(interface));
    if (!pool[index]) calls_until_retry_ = 4096;
  } else {
    --calls_until_retry_;
  }
  // Fewer paths are better than none.
  for (size_t i = 0; i < pool.size(); ++i) {
    if (const SourcePort& socket = pool[(index + i) % pool.size()]) return socket.get();
  }
  return last_resort_;
} catch (const std::bad_alloc&) {
  return last_resort_;
}

void SourcePorts::keep_only(const netdev::Snapshot& snapshot) {
  std::erase_if(bound_, [&](const auto& pool) { return snapshot.at(pool.first) == nullptr; });
  for (SourcePort& port : sockets_) port.disconnect();
}

os::Fd SourcePorts::bind_next(int interface) {
  os::Fd socket = open_udp_socket();
  if (!socket) return {};
  refuse_to_receive(socket.get());
  if (headers_ == Headers::no_checksums) {
    os::set_option(socket.get(), SOL_SOCKET, SO_NO_CHECK, 1);
    os::set_option(socket.get(), IPPROTO_UDP, UDP_NO_CHECK6_TX, 1);
  }
  // Before Linux 5.7 only root may, and the routes decide for the others.
  if (interface != 0) os::set_option(socket.get(), SOL_SOCKET, SO_BINDTOIFINDEX, interface);
  for (unsigned tried = 0; tried < port_count; ++tried) {
    if (bind_port(socket.get(), first_port + next_port_++ % port_count)) return socket;
    if (errno != EADDRINUSE) break;
  }
  return {};
}

}  // namespace metaroce::link
