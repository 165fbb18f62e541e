// What the DPDK module exports. It is built with the rest, so the interface is C++ and not public.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "transport/link/link.hpp"

namespace metaroce::link::dpdk {

// The settings of the same names.
struct Options {
  std::string dpdk_ports;
  std::string dpdk_options;
  std::vector<std::string> devices;
  uint16_t udp_port = 0;
  uint32_t source_ports = 0;
};

struct Module {
  const char* version;
  // A process may have one link at a time. Throws Error.
  std::unique_ptr<Link> (*make_link)(const Options& options,
                                     const std::vector<netdev::Interface>& interfaces);
};

}  // namespace metaroce::link::dpdk

extern "C" [[gnu::visibility("default")]] const metaroce::link::dpdk::Module metaroce_dpdk;
