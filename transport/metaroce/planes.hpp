// The port pairs of a QP, and which of them work (§7.5).
#pragma once

#include <vector>

#include "transport/core/peer.hpp"
#include "transport/metaroce/context.hpp"

namespace metaroce::protocol {

constexpr size_t max_planes = 16;

class Planes {
 public:
  // `paired`: path i joins local port i to remote port i, so both ends can read an active port set.
  Planes(Context& context, std::span<const wire::Path> paths, bool paired, Peer& peer);

  size_t size() const { return planes_.size(); }
  const wire::Path& path(size_t plane) const { return planes_[plane].path; }
  Traffic& traffic(size_t plane) { return planes_[plane].traffic; }
  const Traffic& traffic(size_t plane) const { return planes_[plane].traffic; }
  bool is_working(size_t plane) const { return (working() >> plane & 1) != 0; }
  // Where none works, any may be tried.
  bool is_usable(size_t plane) const { return working() == 0 || is_working(plane); }
  // Where a flow belongs (§7.5.3), and where it goes when that fails (§7.5.4).
  size_t home(size_t flow) const { return (base_ + flow) % size(); }
  size_t fail_over(size_t from);

  // One bit for each plane whose local port has carrier and is not drained.
  void set_local_ports(uint16_t ready) { local_ = ready & all(); }
  uint16_t active_port_set() const { return paired_ && size() > 1 ? local_ : 0; }
  void set_remote_ports(uint16_t active);

  // An ack or an echo reply came by this path, which so works both ways.
  void heard(const wire::Path& path);
  // A flow has sent in vain since then. If all others to this peer have too, the plane has died without a
  // word.
  void suspect(size_t plane, Time since);
  // Many flows that each time out once, while other planes answer, show the same sooner.
  void count_timeout(size_t plane, Time since);

  // Silent planes are asked for an echo now and then.
  Time probe_at() const { return health_->silent != 0 ? health_->probe_at : never; }
  uint16_t take_probes();

 private:
  struct Plane {
    wire::Path path;
    Traffic traffic;
    Time failed_at = Time::min();
  };

  uint16_t all() const { return (1U << size()) - 1; }
  uint16_t working() const { return local_ & remote_ & ~health_->silent; }
  bool has_settled(size_t plane) const;

  Context& context_;
  std::vector<Plane> planes_;
  bool paired_;
  uint16_t local_;
  uint16_t remote_;
  size_t base_;
  size_t failovers_ = 0;
  const std::shared_ptr<PlaneHealth> health_;
};

}  // namespace metaroce::protocol
