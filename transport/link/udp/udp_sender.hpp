#pragma once

#include <sys/socket.h>

#include <array>
#include <bitset>

#include "transport/link/ingress.hpp"
#include "transport/link/link.hpp"
#include "transport/link/udp/lend_or_copy.hpp"
#include "transport/link/udp/lent_pages.hpp"
#include "transport/link/udp/source_ports.hpp"
#include "transport/link/udp/udp_socket.hpp"

namespace metaroce::link {

// The sending half of the UDP link. A whole batch goes to the kernel at once, to be cut up there or by the
// NIC (UDP_SEGMENT). A large one may lie in pages that the kernel borrows, and any other is copied.
class UdpSender {
 public:
  UdpSender(uint16_t port, SourcePorts sources, const Ingress& ingress, Counters& counters);

  Buffer take(const Destination& to, size_t stride);
  void send(const Batch& batch);
  void arrived(uint32_t ticket, uint32_t packets) { pages_.arrived(ticket, packets); }
  bool trim() { return pages_.trim(); }
  uint16_t source_port(const wire::Route& route);
  // The snapshot has changed.
  void forget_routes();

 private:
  struct Exit {
    wire::Path path;
    int interface = 0;
  };

  int exit_for(const wire::Path& path);
  void aim(const wire::Route& route);
  bool may_lend(const Batch& batch) const;
  bool send_connected(SourcePort& source, const Batch& batch);
  bool splice(int socket, const Batch& batch);
  size_t send_batch(int socket, const Batch& batch);
  size_t send_singly(int socket, const Batch& batch);
  msghdr message_for(iovec& data, size_t segment_size);

  const uint16_t port_;
  SourcePorts sources_;
  const Ingress& ingress_;
  Counters& counters_;
  std::bitset<256> refuses_batches_;  // By the low bits of an interface's index.
  std::array<Exit, 256> exits_;       // Of recent paths.

  // The kernel's form of `route_`, kept while the path and the traffic class stay the same.
  wire::Route route_;
  SocketAddress destination_{};
  alignas(cmsghdr) std::array<std::byte, 96> control_{};
  size_t control_size_ = 0;
  int exit_ = 0;
  int bound_to_ = 0;  // The interface that its socket must be bound to.

  LentPages pages_;
  LendOrCopy choice_;
  bool is_choosing_ = false;                        // For the batch that is being filled,
  std::chrono::steady_clock::time_point taken_at_;  // since then.
  alignas(64) std::array<std::byte, 65536> staging_;
};

}  // namespace metaroce::link
