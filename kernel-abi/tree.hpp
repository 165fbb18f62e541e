// What a kernel would show of our devices in /sys and /dev.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernel-abi/devices.hpp"
#include "transport/core/counters.hpp"

namespace metaroce::kernel_abi {

struct Node {
  enum class Kind { folder, file, uverbs, rdma_cm };
  struct Child {
    std::string name;
    Kind kind;
  };

  Kind kind = Kind::folder;
  std::string text;             // Of a file.
  std::vector<Child> children;  // Of a folder. Devices come in their order.
  std::string link;             // Of a folder that stands for one of the kernel's.
};

using CountersOf = core::Counters (*)(const std::string& interface);

// `path` is canonical. `counters_of` is called only if it names a counter.
std::optional<Node> find_node(std::span<const Device> devices, const std::string& path,
                              CountersOf counters_of);

}  // namespace metaroce::kernel_abi
