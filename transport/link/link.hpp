// A link moves batches of packets. One thread at a time may use it.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "transport/netdev/snapshot.hpp"
#include "transport/os/error.hpp"
#include "transport/wire/framing.hpp"

namespace metaroce::link {

// With the largest path MTU (§10.5), and all headers.
constexpr size_t largest_packet = 8192 + 56;

// Packets that arrived together. All but the last are `stride` bytes long.
struct Batch {
  wire::Route route;  // As seen from here, so that `route.path` is also the way back.
  std::span<const std::byte> bytes;
  size_t stride = 0;
};

struct Counters {
  uint64_t tx_packets = 0;
  uint64_t tx_bytes = 0;
  uint64_t tx_calls = 0;
  uint64_t tx_dropped = 0;    // The kernel refused them: no route, no buffer, too large.
  uint64_t tx_too_large = 0;  // Of those, the ones that did not fit the interface's MTU.
  uint64_t rx_packets = 0;
  uint64_t rx_bytes = 0;
  uint64_t rx_overflow = 0;  // Batches that a full socket dropped.
  uint64_t rx_handed_on = 0;
  uint64_t rx_bad_frames = 0;  // The headers round the packet were wrong.
  uint64_t rx_unchosen = 0;    // They came by an interface that is neither chosen nor a plane.
  uint64_t injected_faults = 0;
};

class Link {
 public:
  virtual ~Link() = default;

  // Room for one packet of `size` bytes, mCRC included, which is sent only if `commit` follows.
  // Packets in a row with one route and one size, or a shorter last one, leave as one batch.
  virtual std::span<std::byte> reserve(const wire::Route& route, size_t size) = 0;
  virtual void commit() = 0;
  // Sends what was committed. It never blocks: what the kernel refuses is a counted loss.
  virtual void flush() = 0;
  // The UDP source port that packets with this entropy leave from.
  virtual uint16_t source_port(uint16_t entropy) { return entropy; }

  // What has arrived, if anything; valid until the next call. It never blocks.
  virtual std::span<const Batch> receive() = 0;
  // Readable when `receive` has something.
  virtual int descriptor() const = 0;
  // Passes a received packet, with its route, to the slot that its destination QP names. A batch goes
  // whole to the owner of its first packet, but may hold packets for several.
  virtual void hand_on(const wire::Route& route, std::span<const std::byte> packet) = 0;

  // A packet that is received has an mCRC only if the framing does. One to send always has room for it.
  virtual wire::Framing framing() const { return wire::Framing::udp; }
  // Before the first packet, and after each change.
  virtual void set_snapshot(const std::shared_ptr<const netdev::Snapshot>& /*snapshot*/) {}
  // While the result lives, it also takes packets from the interface that has this address.
  virtual std::shared_ptr<void> add_plane(const wire::Address& /*local*/) { return nullptr; }
  // Throws Error if it cannot use this one.
  virtual void require(const netdev::Interface& /*interface*/) const {}

  virtual Counters counters() const = 0;
};

}  // namespace metaroce::link
