// What a kernel would show of our devices in /sys and /dev.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernel-abi/devices.hpp"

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
};

// `path` is canonical.
std::optional<Node> find_node(std::span<const Device> devices, const std::string& path);

}  // namespace metaroce::kernel_abi
