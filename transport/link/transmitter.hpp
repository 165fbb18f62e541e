// The sending side of a link. The sender takes a buffer, fills it with a batch, and hands it back.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "transport/wire/address.hpp"
#include "transport/wire/bytes.hpp"

namespace metaroce::link {

// With the largest path MTU (§10.5), all headers and protection.
constexpr size_t largest_packet = 8192 + 84;

// Packets on one route. All but the last are `stride` bytes long.
struct Batch {
  size_t count() const { return (bytes.size() + stride - 1) / stride; }
  wire::Bytes at(size_t offset) const {
    return bytes.subspan(offset, std::min(stride, bytes.size() - offset));
  }
  void for_each(auto use) const {
    for (size_t offset = 0; offset < bytes.size(); offset += stride) use(at(offset));
  }

  wire::Route route;  // As seen from here, so that `route.path` is also the way back.
  wire::Bytes bytes;
  size_t stride = 0;
  std::chrono::nanoseconds waited{0};  // On this host, before it was read.
};

// What the packets of a batch have in common.
struct Destination {
  wire::Route route;
  uint32_t receiver = 0;    // See wire::receiver_of.
  bool is_tracked = false;  // The sender will report each packet that arrives.

  bool operator==(const Destination&) const = default;
};

struct Buffer {
  std::span<std::byte> bytes;
  uint32_t ticket = 0;  // For `arrived`. 0: the link has no use for that.
};

class Transmitter {
 public:
  // Room for at least one packet of `stride` bytes. It is the caller's until the next call of `take` or
  // `send`.
  virtual Buffer take(const Destination& to, size_t stride) = 0;
  // The batch lies at the start of that buffer. It never blocks: what cannot be sent is a counted loss.
  virtual void send(const Batch& batch) = 0;
  // Sends whatever the link has kept back for a longer burst.
  virtual void flush() {}
  // So many more of a buffer's packets are known to have arrived. Once all have, its memory may be used
  // again.
  virtual void arrived(uint32_t /*ticket*/, uint32_t /*packets*/) {}
  // The UDP source port that packets on this route leave from.
  virtual uint16_t source_port(const wire::Route& route) { return route.entropy; }

 protected:
  ~Transmitter() = default;
};

}  // namespace metaroce::link
