#include "kernel-abi/devices.hpp"

#include <algorithm>

namespace metaroce::kernel_abi {
namespace {

using netdev::Interface;

// An EUI-64 with the interface's index in the middle, since VLANs share a MAC address and some links
// have none.
std::array<uint8_t, 8> guid_of(const Interface& interface) {
  const auto& mac = interface.mac;
  const auto byte = [](int value) { return static_cast<uint8_t>(value); };
  return {byte(mac[0] ^ 2),      mac[1], mac[2], byte(interface.index >> 8),
          byte(interface.index), mac[3], mac[4], mac[5]};
}

void update_gids(Device& device) {
  const auto& addresses = device.interface.addresses;
  for (wire::Address& gid : device.gids) {
    if (std::ranges::count(addresses, gid) == 0) gid = {};
  }
  for (const wire::Address& address : addresses) {
    const auto unused = std::ranges::find(device.gids, wire::Address{});
    if (!device.gid_index(address) && unused != device.gids.end()) *unused = address;
  }
}

}  // namespace

std::optional<uint8_t> Device::gid_index(const wire::Address& address) const {
  const auto found = std::ranges::find(gids, address);
  if (found == gids.end() || address.is_unspecified()) return std::nullopt;
  return found - gids.begin();
}

std::vector<Interface> DeviceTable::choose(std::span<const Interface> interfaces) const {
  std::vector<Interface> chosen;
  const auto take = [&](auto test) { std::ranges::copy_if(interfaces, std::back_inserter(chosen), test); };
  const auto usable = [](const Interface& each) { return each.up && !each.addresses.empty(); };
  for (const std::string& name : wanted_) take([&](const Interface& each) { return each.name == name; });
  if (!wanted_.empty()) return chosen;

  // A host of containers has hundreds of bridge ports, each with a link-local address and no peer.
  take([&](const Interface& each) {
    return usable(each) && !each.loopback && !each.addresses[0].is_link_local_v6();
  });
  if (!devices_.empty()) return chosen;
  if (chosen.empty()) take([&](const Interface& each) { return usable(each) && !each.loopback; });
  if (chosen.empty()) take(usable);
  return chosen;
}

const std::vector<Device>& DeviceTable::update(std::span<const Interface> interfaces,
                                               int (*default_route)()) {
  const auto is = [](const Device& device, const Interface& interface) {
    return device.interface.index == interface.index && device.interface.name == interface.name;
  };
  std::erase_if(devices_, [&](const Device& device) {
    return std::ranges::none_of(interfaces, [&](const Interface& each) { return is(device, each); });
  });

  std::vector<Interface> chosen = choose(interfaces);
  if (devices_.empty() && wanted_.empty() && chosen.size() > 1) {
    const auto first = std::ranges::find(chosen, default_route(), &Interface::index);
    if (first != chosen.end()) std::rotate(chosen.begin(), first, first + 1);
  }
  for (const Interface& interface : chosen) {
    if (std::ranges::none_of(devices_, [&](const Device& each) { return is(each, interface); })) {
      devices_.push_back({interface, guid_of(interface)});
    }
  }
  for (Device& device : devices_) {
    device.interface = *std::ranges::find(interfaces, device.interface.index, &Interface::index);
    update_gids(device);
  }
  return devices_;
}

}  // namespace metaroce::kernel_abi
