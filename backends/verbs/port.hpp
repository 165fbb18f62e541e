// The NIC's port, as sysfs shows it. Nothing here calls libibverbs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "shim/metaroce_shim.h"

namespace metaroce::verbs {

struct Port {
  // That of the device beneath, or else the kernel's RDMA port on the interface.
  static std::optional<Port> of(const metaroce_shim_device& device);

  std::vector<std::string> counters() const;
  std::optional<uint64_t> counter(const std::string& name) const;

  std::string device;
  uint8_t number = 1;
};

}  // namespace metaroce::verbs
