// A link with a second socket at its side, for UDP packets that the kernel gives to no UDP socket.
#pragma once

#include <optional>
#include <vector>

#include "transport/link/ingress.hpp"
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
  SideLink(std::unique_ptr<Link> inner, os::Fd socket, size_t frame_size);

  // False: nothing has come. It goes round libc, whose calls are cancellation points.
  virtual bool read(std::span<std::byte> buffer, std::optional<Batch>& batch) = 0;
  // The packet in an Ethernet frame, which may be shorter than its headers claim.
  std::optional<Batch> unframe(wire::Bytes frame, int interface);

  Counters counters_;

 private:
  static constexpr size_t max_frames = 32;

  const os::Fd socket_;
  Ingress ingress_;
  std::vector<std::byte> frames_;
  std::vector<Batch> batches_;
};

}  // namespace metaroce::link
