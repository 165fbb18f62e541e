// Which interfaces are devices, and what their GID tables hold.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "shim/loader.hpp"
#include "transport/netdev/device_name.hpp"
#include "transport/netdev/interfaces.hpp"

namespace metaroce::kernel_abi {

constexpr size_t gid_table_length = 32;

struct Backend {
  bool is_built_in() const { return file == shim::built_in; }

  std::string file = shim::built_in;
  metaroce_shim_ops ops{.name = shim::built_in};  // The built-in one's entries are in the provider.
};

struct Device {
  netdev::Interface interface;
  std::array<uint8_t, 8> guid{};
  std::string first_name;  // Of its interface, which may be renamed while the device is open.
  std::array<wire::Address, gid_table_length> gids{};  // An unused entry is all zeros.
  Backend backend;
  size_t planes = 0;
  std::string beneath;      // The name of the device that this one is stacked on.
  bool is_beneath = false;  // Another is stacked on this one.

  std::string name() const {
    return netdev::device_name(first_name) + (is_beneath ? std::string("_") + backend.ops.name : "");
  }
  // Far above the numbers that a kernel gives its own devices.
  uint32_t number() const { return (is_beneath ? 1'000'000'000 : 10'000) + interface.index; }
  shim::Binding binding() const { return {backend.file, interface.name, beneath}; }
  std::optional<uint8_t> gid_index(const wire::Address& address) const;
};

// The devices of one process. Like a NIC, each stays while its interface does, even if that goes down or
// is renamed, and an address keeps its GID index.
class DeviceTable {
 public:
  // `wanted` names the interfaces to offer, in order. Empty: those that lead to other hosts.
  explicit DeviceTable(std::vector<std::string> wanted) : wanted_(std::move(wanted)) {}

  // `default_route` gives that route's interface. It is called only when the result depends on it.
  const std::vector<Device>& update(std::span<const netdev::Interface> interfaces, int (*default_route)());

 private:
  std::vector<netdev::Interface> choose(std::span<const netdev::Interface> interfaces,
                                        int (*default_route)()) const;

  std::vector<std::string> wanted_;
  std::vector<Device> devices_;
};

}  // namespace metaroce::kernel_abi
