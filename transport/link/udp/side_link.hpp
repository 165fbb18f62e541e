// A link with a second socket at its side, for UDP packets that no UDP socket can send or receive.
#pragma once

#include <optional>
#include <vector>

#include "transport/link/ingress.hpp"
#include "transport/link/udp/udp_socket.hpp"
#include "transport/link/wrapper.hpp"
#include "transport/os/fd.hpp"

namespace metaroce::link {

class SideLink : public LinkWrapper {
 public:
  // The caller waits for this as well as for the link's descriptor.
  int side_descriptor() const { return socket_.get(); }

  std::span<const Batch> receive() override;
  void set_snapshot(const std::shared_ptr<const netdev::Snapshot>& snapshot) override;
  std::shared_ptr<void> add_plane(const wire::Address& local) override;
  Counters counters() const override;

 protected:
  SideLink(std::unique_ptr<Link> inner, os::Fd socket, size_t frame_size, uint16_t port);

  // False: nothing has come. It goes round libc, whose calls are cancellation points.
  virtual bool read(std::span<std::byte> buffer, std::optional<Batch>& batch) = 0;
  // The packet in an Ethernet frame, which may be shorter than its headers claim.
  std::optional<Batch> unframe(wire::Bytes frame, int interface);

  // One packet at a time leaves by a raw socket, from a buffer with room before it for any headers.
  Buffer take_raw(size_t stride) { return {std::span(outgoing_).subspan(headroom, stride)}; }
  bool is_raw(const Batch& batch) const { return batch.bytes.data() == &outgoing_[headroom]; }
  // Puts IP and UDP headers before the packet, and returns all the buffer up to its end.
  std::span<std::byte> add_headers(const Batch& batch);
  void send_raw(int socket, wire::Bytes ip_packet, const SocketAddress& to, const Batch& batch);

  const netdev::Snapshot& snapshot() const { return ingress_.snapshot(); }

 private:
  static constexpr size_t max_frames = 32, headroom = 192;

  const os::Fd socket_;
  const uint16_t port_;
  Counters counters_;
  Ingress ingress_;
  std::vector<std::byte> outgoing_ = std::vector<std::byte>(headroom + largest_packet);
  std::vector<std::byte> frames_;
  std::vector<Batch> batches_;
};

}  // namespace metaroce::link
