// The host's interfaces at one moment, as the ports of a NIC (§7.5).
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "shim/metaroce_shim.h"
#include "transport/netdev/snapshot.hpp"

namespace metaroce::nic {

struct Ports : netdev::Snapshot {
  std::vector<wire::Prefix> drained;
  uint32_t protection_size = 0;

  // A device's interface: the one with this index, whatever it is called now, or else its namesake.
  const netdev::Interface* find(int index, std::string_view name) const;
  wire::Path path(const wire::Address& local, const wire::Address& remote, int preferred) const;

  // The paths of a QP that knows only this one: one in each prefix, if the path lies in any.
  std::vector<wire::Path> spread(const wire::Path& path, std::span<const wire::Prefix> planes) const;
  // Whether the path's local port can send.
  bool is_ready(const wire::Path& path) const;
  // Whether packets with that much payload fit the path's link.
  bool carries(const wire::Path& path, uint32_t mtu) const;
  // That of the fastest real link; 0 if all are virtual.
  uint32_t top_speed_mbps() const;
  ibv_port_attr describe(const netdev::Interface* interface, size_t plane_count) const;
};

constexpr uint32_t bytes_of(int path_mtu) { return 128U << path_mtu; }
// The largest that does not fragment, up to 4096.
ibv_mtu active_mtu(const netdev::Interface& interface, uint32_t protection_size);

}  // namespace metaroce::nic
