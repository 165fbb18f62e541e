#include "transport/nic/ports.hpp"

#include <algorithm>
#include <array>

#include "transport/core/work.hpp"
#include "transport/metaroce/packets.hpp"
#include "transport/netdev/port_speed.hpp"
#include "transport/wire/planes.hpp"

namespace metaroce::nic {
namespace {

// The link MTU that a path MTU needs.
uint32_t with_headers(uint32_t sealed_payload, const netdev::Interface& interface, bool is_v4) {
  constexpr uint32_t udp_over_v4 = 28, udp_over_v6 = 48;
  const wire::Framing framing = interface.framing;
  const uint32_t packet = sealed_payload + protocol::format.max_headers;
  if (framing == wire::Framing::udp) return packet + (is_v4 ? udp_over_v4 : udp_over_v6);
  return packet + wire::header_size(framing) - wire::ethernet_header_size;
}

}  // namespace

const netdev::Interface* Ports::find(int index, std::string_view name) const {
  const netdev::Interface* const same = at(index);
  return same != nullptr ? same : named(name);
}

wire::Path Ports::path(const wire::Address& local, const wire::Address& remote, int preferred) const {
  const netdev::Interface* const interface = owner(local, preferred);
  return {local, remote, interface != nullptr ? interface->index : preferred};
}

std::vector<wire::Path> Ports::spread(const wire::Path& path, std::span<const wire::Prefix> planes) const {
  std::vector<wire::Path> paths = wire::planes_of(path, planes);
  for (wire::Path& each : paths) each = this->path(each.local, each.remote, each.interface);
  return paths;
}

bool Ports::is_ready(const wire::Path& path) const {
  const netdev::Interface* const interface = owner(path.local, path.interface);
  const auto is_drained = [&](const wire::Prefix& prefix) { return prefix.contains(path.local); };
  return interface != nullptr && interface->carrier && std::ranges::none_of(drained, is_drained);
}

bool Ports::carries(const wire::Path& path, uint32_t mtu) const {
  const netdev::Interface* const interface = owner(path.local, path.interface);
  const bool stays_here = owner(path.remote, path.interface) != nullptr;
  return interface == nullptr || stays_here ||
         with_headers(mtu + protection_size, *interface, path.local.is_v4()) <= interface->mtu;
}

uint32_t Ports::top_speed_mbps() const {
  uint32_t top = 0;
  for (const netdev::Interface& interface : interfaces)
    top = std::max(top, interface.carrier ? interface.speed_mbps : 0);
  return top;
}

ibv_mtu active_mtu(const netdev::Interface& interface, uint32_t protection_size) {
  int mtu = IBV_MTU_4096;
  while (mtu > IBV_MTU_256 && with_headers(bytes_of(mtu) + protection_size, interface, false) > interface.mtu)
    --mtu;
  return static_cast<ibv_mtu>(mtu);
}

ibv_port_attr Ports::describe(const netdev::Interface* interface, size_t plane_count) const {
  constexpr uint8_t polling = 2, disabled = 3, link_up = 5;
  const netdev::Interface gone;
  if (interface == nullptr) interface = &gone;
  const netdev::PortSpeed speed = netdev::port_speed(*interface, plane_count);
  const ibv_mtu mtu = active_mtu(*interface, protection_size);
  return {.state = interface->carrier ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
          .max_mtu = IBV_MTU_4096,
          .active_mtu = mtu,
          .port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
          .max_msg_sz = core::max_message_size,
          .max_vl_num = 1,
          .active_width = speed.width,
          .active_speed = speed.lane,
          .phys_state = interface->carrier ? link_up
                        : interface->up    ? polling
                                           : disabled,
          .link_layer = IBV_LINK_LAYER_ETHERNET,
          .flags = IBV_QPF_GRH_REQUIRED};
}

}  // namespace metaroce::nic
