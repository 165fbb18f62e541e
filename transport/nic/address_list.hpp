// The addresses that a QP is given, one call at a time (§10.8).
#pragma once

#include <vector>

#include "shim/metaroce_shim.h"
#include "transport/nic/ports.hpp"

namespace metaroce::nic {

class AddressList {
 public:
  // False, and no change: that would make too many planes, or joins IPv4 to IPv6.
  bool add(const metaroce_shim_path& path);

  // The pairs, or else every local address of the pools with every remote one.
  std::vector<wire::Path> paths(const Ports& ports, int interface) const;
  bool is_paired() const { return !pairs_.empty(); }
  uint8_t traffic_class() const { return traffic_class_; }

 private:
  std::vector<wire::Path> pairs_;
  std::vector<wire::Address> locals_;
  std::vector<wire::Address> remotes_;
  uint8_t traffic_class_ = 0;
};

}  // namespace metaroce::nic
