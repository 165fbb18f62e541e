// Which DPDK device stands for which of the kernel's interfaces.
#pragma once

#include <algorithm>

#include "transport/link/dpdk/module.hpp"
#include "transport/netdev/interfaces.hpp"

namespace metaroce::link::dpdk {

// Of each queue.
constexpr uint16_t descriptors = 1024;

struct Choice {
  std::string name() const { return device.substr(0, device.find(',')); }
  bool is_virtual() const { return device.starts_with("net_"); }
  uint32_t mtu() const { return std::min<uint32_t>(interface.mtu, largest_packet + 48); }
  // For a frame, and what a driver puts before it.
  unsigned room() const { return (mtu() + 128 + 2047) / 2048 * 2048; }

  netdev::Interface interface;
  std::string device;  // As DPDK's command line has it.
  bool is_promiscuous = false;
};

// Throws Error.
std::vector<Choice> choose(const Options& options, const std::vector<netdev::Interface>& interfaces);

std::vector<std::string> words_of(const std::string& text);

}  // namespace metaroce::link::dpdk
