#include "kernel-abi/devices.hpp"

#include <algorithm>
#include <functional>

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

// Libraries pick a device by its speed, and cannot tell where it leads. So beside a way to other hosts, we
// offer no container bridge, and no tunnel but the default route's.
void keep_the_best(std::vector<Interface>& interfaces, int default_route) {
  const auto narrow_to = [&](auto test) {
    if (std::ranges::any_of(interfaces, test)) std::erase_if(interfaces, std::not_fn(test));
  };
  narrow_to([&](const Interface& each) { return !each.internal || each.index == default_route; });
  if (std::ranges::any_of(interfaces, &Interface::is_rail))
    narrow_to([&](const Interface& each) { return each.is_rail() || each.index == default_route; });
  const auto first = std::ranges::find(interfaces, default_route, &Interface::index);
  if (first != interfaces.end()) std::rotate(interfaces.begin(), first, first + 1);
}

}  // namespace

std::optional<uint8_t> Device::gid_index(const wire::Address& address) const {
  const auto found = std::ranges::find(gids, address);
  if (found == gids.end() || address.is_unspecified()) return std::nullopt;
  return found - gids.begin();
}

std::vector<Interface> DeviceTable::choose(std::span<const Interface> interfaces,
                                           int (*default_route)()) const {
  std::vector<Interface> chosen;
  const auto take = [&](auto test) { std::ranges::copy_if(interfaces, std::back_inserter(chosen), test); };
  const auto usable = [](const Interface& each) { return each.up && !each.addresses.empty(); };
  for (const std::string& name : wanted_) take([&](const Interface& each) { return each.name == name; });
  if (!wanted_.empty()) return chosen;

  // A host of containers has hundreds of bridge ports, each with a link-local address and no peer.
  take([&](const Interface& each) {
    return usable(each) && !each.loopback && !each.addresses[0].is_link_local_v6();
  });
  if (!devices_.empty()) {
    // A later call must not add what the first one left out.
    const bool has_rail = std::ranges::any_of(chosen, &Interface::is_rail);
    std::erase_if(chosen, [&](const Interface& each) { return has_rail ? !each.is_rail() : each.internal; });
    return chosen;
  }
  if (chosen.size() > 1) keep_the_best(chosen, default_route());
  if (chosen.empty()) take([&](const Interface& each) { return usable(each) && !each.loopback; });
  if (chosen.empty()) take(usable);
  return chosen;
}

const std::vector<Device>& DeviceTable::update(std::span<const Interface> interfaces,
                                               int (*default_route)()) {
  std::erase_if(devices_, [&](const Device& device) {
    return std::ranges::count(interfaces, device.interface.index, &Interface::index) == 0;
  });
  for (const Interface& interface : choose(interfaces, default_route)) {
    const auto is_its = [&](const Device& each) { return each.interface.index == interface.index; };
    if (std::ranges::none_of(devices_, is_its))
      devices_.push_back({interface, guid_of(interface), interface.name});
  }
  for (Device& device : devices_) {
    device.interface = *std::ranges::find(interfaces, device.interface.index, &Interface::index);
    update_gids(device);
    // A new interface may have taken its old name.
    if (std::ranges::count(devices_, device.first_name, &Device::first_name) > 1)
      device.first_name = device.interface.name;
  }
  return devices_;
}

}  // namespace metaroce::kernel_abi
