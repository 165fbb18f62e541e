// A switch that trims a packet leaves its UDP length as it was, so the kernel drops it before any UDP socket.
// This adds such packets to what a link receives, through a packet socket. The NACK of one has
// the same length (MRC §7.5.5.6), so it leaves by a raw socket.
#pragma once

#include "transport/link/udp/side_link.hpp"

namespace metaroce::link {

// For the packets to one slot of a port. Empty without CAP_NET_RAW.
os::Fd open_trimmed_socket(uint16_t port, unsigned slot);

class TrimmedLink final : public SideLink {
 public:
  // What is read of a frame. The headers are all that count.
  static constexpr size_t frame_size = 160;

  TrimmedLink(std::unique_ptr<Link> inner, os::Fd socket, uint16_t port);

  Buffer take(const Destination& to, size_t stride) override;
  void send(const Batch& batch) override;

 private:
  bool read(std::span<std::byte> buffer, std::optional<Batch>& batch) override;

  const os::Fd raw_v4_;
  const os::Fd raw_v6_;
};

}  // namespace metaroce::link
