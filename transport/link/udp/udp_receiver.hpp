#pragma once

#include <sys/socket.h>

#include <array>
#include <optional>

#include "transport/link/ingress.hpp"
#include "transport/link/udp/port_group.hpp"
#include "transport/link/udp/udp_socket.hpp"

namespace metaroce::link {

// The receiving half of the UDP link. The kernel delivers a run of packets as one datagram (UDP_GRO).
class UdpReceiver {
 public:
  UdpReceiver(const Slot& slot, uint16_t port, const Ingress& ingress, Counters& counters);

  std::span<const Batch> receive();
  void hand_on(const wire::Route& route, std::span<const std::byte> packet);
  // For `metaroce serve`, which has no group.
  bool deliver(Mailbox to, const wire::Route& route, std::span<const std::byte> packet) {
    return send_wrapped(route, packet, 0, to);
  }
  // A doorbell is a datagram that is no packet, from one slot of the group to another.
  bool ring_doorbell(unsigned slot);
  std::optional<unsigned> next_caller() {
    return calls_ != 0 ? std::optional<unsigned>(callers_[--calls_]) : std::nullopt;
  }
  int descriptor() const { return slot_.socket; }
  // Datagrams that found the socket full since this object was made.
  uint32_t overflow() const;

 private:
  static constexpr size_t max_batches = 16;

  struct Buffer {
    SocketAddress source;
    iovec data;
    bool was_handed_on = false;
    int arrival = 0;  // The interface that it came by.
    alignas(cmsghdr) std::array<std::byte, 192> control;
    // Some processors copy three times as slowly to a place just past the source's offset in its page.
    alignas(4096) std::array<std::byte, 65536> bytes;
  };

  void arm(size_t index);
  size_t read();
  Batch describe(size_t index, std::chrono::nanoseconds now);
  bool unwrap(Batch& batch);
  void refuse(const Batch& batch, bool was_handed_on);
  std::optional<Mailbox> mailbox_for(uint32_t qp) const;
  bool send_wrapped(const wire::Route& route, std::span<const std::byte> packet, uint32_t qp,
                    std::optional<Mailbox> to);
  void pass(const wire::Route& route, std::span<const std::byte> packet, uint32_t qp);

  const Slot slot_;
  const uint16_t port_;
  const std::optional<Mailbox> mailbox_;  // Ours, if the port is served.
  const Ingress& ingress_;
  Counters& counters_;
  uint32_t earlier_drops_ = 0;
  std::array<uint8_t, max_batches> callers_{};
  size_t calls_ = 0;
  size_t wanted_ = 1;
  size_t filled_ = 0;
  std::array<Batch, max_batches> batches_;
  std::array<mmsghdr, max_batches> messages_;
  std::array<Buffer, max_batches> buffers_;
};

}  // namespace metaroce::link
