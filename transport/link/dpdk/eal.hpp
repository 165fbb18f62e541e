// Starts DPDK inside a program that knows nothing of it.
#pragma once

#include "transport/link/dpdk/module.hpp"

struct rte_mempool;

namespace metaroce::link::dpdk {

// A DPDK port with one queue each way, running.
struct Device {
  int interface = 0;  // The kernel's, whose addresses and routes it takes.
  uint16_t port = 0;
  wire::Mac mac{};
  size_t largest_frame = 0;
  bool makes_checksums = false;
  rte_mempool* pool = nullptr;
};

// DPDK starts once in a process and never ends, so later calls give the first one's result. Throws Error.
const std::vector<Device>& start_devices(const Options& options,
                                         const std::vector<netdev::Interface>& interfaces);

}  // namespace metaroce::link::dpdk
