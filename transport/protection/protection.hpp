// What keeps a packet whole on its way. It is sealed in the link's buffer, and opened before it is read.
#pragma once

#include "transport/core/counters.hpp"
#include "transport/core/output.hpp"
#include "transport/link/transmitter.hpp"

namespace metaroce::protection {

// The bytes that go before a packet, and after it.
struct Overhead {
  size_t header = 0;
  size_t trailer = 0;

  size_t total() const { return header + trailer; }
};

// How the packets for one peer are protected.
struct Seal {
  core::Sealer* sealer = nullptr;  // Null: they go as they are.
  Overhead overhead;
};

class Protection {
 public:
  static constexpr size_t max_packets = 64;  // In a batch to open.

  virtual ~Protection() = default;

  // Good until the next call.
  virtual Seal seal_for(const link::Destination& to) = 0;
  // Returns the packets that are sound, without their overhead, and counts the others. Good until the next
  // call.
  virtual std::span<const wire::Bytes> open(const link::Batch& batch, core::Counters& counters) = 0;
};

}  // namespace metaroce::protection
