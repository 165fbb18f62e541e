// Turns nodes of the tree into descriptors. They live in memory, so nothing is ever left to clean up.
#pragma once

#include <sys/stat.h>

#include <string>

#include "kernel-abi/tree.hpp"
#include "transport/os/fd.hpp"

namespace metaroce::kernel_abi {

struct stat status_of(const std::string& path, const Node& node);

// For a file or a folder. A folder also lists what the kernel has at its path.
int open_in_memory(const std::string& path, const Node& node, int flags);

struct DevicePipe {
  int for_program;
  os::Fd write_end;
};

DevicePipe open_device(mode_t mark, int flags);

}  // namespace metaroce::kernel_abi
