// Source routing (MRC §9.3.5). A packet for a destination that has paths goes inside a second IPv6 header,
// and its entropy picks the path. It may arrive so, or stripped by the last router.
#pragma once

#include "transport/link/srv6/paths.hpp"
#include "transport/link/udp/side_link.hpp"

namespace metaroce::link {

class Srv6Link final : public SideLink {
 public:
  // Throws os::Error.
  Srv6Link(std::unique_ptr<Link> inner, Srv6Paths paths, uint16_t port, unsigned slot);

  Buffer take(const Destination& to, size_t stride) override;
  void send(const Batch& batch) override;

 private:
  bool read(std::span<std::byte> buffer, std::optional<Batch>& batch) override;

  const Srv6Paths paths_;
};

}  // namespace metaroce::link
