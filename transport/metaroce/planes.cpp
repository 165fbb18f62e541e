#include "transport/metaroce/planes.hpp"

#include <bit>

namespace metaroce::protocol {

Planes::Planes(Context& context, std::span<const wire::Path> paths, bool paired, Peer& peer)
    : context_(context),
      planes_(paths.size()),
      paired_(paired),
      local_(all()),
      remote_(all()),
      health_(peer.health_of(paths)) {
  for (size_t plane = 0; plane < size(); ++plane) planes_[plane].path = paths[plane];
  // The low bytes of the local address are the seed that differs between NICs.
  const auto& address = paths.front().local.bytes;
  const uint32_t mixed =
      (context.number * 0x9E3779B1 + context.peer) * 0x85EBCA6B + (address[14] << 8 | address[15]);
  failovers_ = mixed * 0xC2B2AE35 >> 16;
  base_ = failovers_ % size();
}

size_t Planes::fail_over(size_t from) {
  // Where the wiring allows, keep the end that is not known to have failed.
  const auto end = (local_ >> from & 1) != 0 ? &wire::Path::local : &wire::Path::remote;
  unsigned usable = 0;
  unsigned alike = 0;
  for (size_t plane = 0; plane < size(); ++plane) {
    if (plane == from || !is_usable(plane)) continue;
    usable |= 1U << plane;
    if (path(plane).*end == path(from).*end) alike |= 1U << plane;
  }
  unsigned choices = alike != 0 ? alike : usable;
  if (choices == 0) return from;
  // Each has the same chance. Counting on from the failed one would favour its neighbour.
  for (size_t skip = failovers_++ % std::popcount(choices); skip != 0; --skip) choices &= choices - 1;
  return std::countr_zero(choices);
}

// Bad news counts at once; good news only when it cannot be older than the bad (§7.5.7).
bool Planes::has_settled(size_t plane) const {
  return context_.now - context_.profile.port_debounce >= planes_[plane].failed_at;
}

void Planes::set_remote_ports(uint16_t active) {
  active &= all();
  if (!paired_ || active == 0 || active == remote_) return;
  for (size_t plane = 0; plane < size(); ++plane) {
    const uint16_t bit = 1U << plane;
    if ((active & bit) == 0 && (remote_ & bit) != 0) {
      planes_[plane].failed_at = context_.now;
      remote_ &= ~bit;
    } else if ((active & bit) != 0 && has_settled(plane)) {
      remote_ |= bit;
    }
  }
}

void Planes::heard(const wire::Path& path) {
  if (size() == 1) return;
  for (size_t plane = 0; plane < size(); ++plane) {
    if (planes_[plane].path.local != path.local || planes_[plane].path.remote != path.remote) continue;
    health_->heard_at[plane] = context_.now;
    health_->timeouts[plane] = 0;
    // At once, since a peer that only stalled makes every plane look silent.
    health_->silent &= ~(1U << plane);
  }
}

void Planes::count_timeout(size_t plane, Time since) {
  constexpr uint32_t enough = 16;
  if (health_->heard_at[plane] >= since || std::ranges::max(health_->heard_at) < since) return;
  if (++health_->timeouts[plane] >= enough) suspect(plane, since);
}

void Planes::suspect(size_t plane, Time since) {
  if (size() == 1 || health_->heard_at[plane] >= since || (health_->silent >> plane & 1) != 0) return;
  if (health_->silent == 0) health_->probe_at = context_.now + context_.profile.port_debounce;
  health_->silent |= 1U << plane;
  planes_[plane].failed_at = context_.now;
  ++context_.counters.plane_failures;
}

uint16_t Planes::take_probes() {
  if (context_.now < probe_at()) return 0;
  health_->probe_at = context_.now + context_.profile.plane_probe_interval;
  return health_->silent & local_;
}

}  // namespace metaroce::protocol
