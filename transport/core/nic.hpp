#pragma once

#include <array>
#include <cstdint>

#include "transport/core/reorder_pool.hpp"

namespace metaroce::core {

// What the QPs of one engine share.
struct Nic {
  uint16_t next_entropy = 0;     // §7.1
  uint16_t rate_hint = 0;        // Gbit/s that each sender may send here (§6.3.1); 0 for no hint.
  uint32_t link_gbps = 0;        // What one port can send; 0 if unknown.
  uint32_t protection_size = 4;  // What sealing adds to a packet.
  std::array<uint64_t, 64> controller_counters{};  // §6.2.3
  uint64_t next_nonce = 0;                         // Starts at random.
  bool hides_padding = true;  // Whether the link allows padding that a packet does not declare (§5.2.5).
  ReorderPool reorder_pool;
};

}  // namespace metaroce::core
