// A link moves batches of packets. One thread at a time may use it.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "transport/link/transmitter.hpp"
#include "transport/netdev/snapshot.hpp"
#include "transport/os/error.hpp"
#include "transport/wire/framing.hpp"

namespace metaroce::link {

struct Counters {
  uint64_t tx_packets = 0;
  uint64_t tx_bytes = 0;
  uint64_t tx_calls = 0;
  uint64_t tx_dropped = 0;    // The kernel refused them: no route, no buffer, too large.
  uint64_t tx_too_large = 0;  // Of those, the ones that did not fit the interface's MTU.
  uint64_t tx_lent = 0;       // Packets that the kernel sent from our pages.
  uint64_t tx_by_memory = 0;
  uint64_t rx_packets = 0;
  uint64_t rx_bytes = 0;
  uint64_t rx_overflow = 0;  // Batches that a full socket dropped.
  uint64_t rx_handed_on = 0;
  uint64_t rx_bad_frames = 0;  // The headers round the packet were wrong.
  uint64_t rx_unchosen = 0;    // They came by an interface that is neither chosen nor a plane.
  uint64_t injected_faults = 0;
};

class Link : public Transmitter {
 public:
  virtual ~Link() = default;

  // What has arrived, if anything; valid until the next call. It never blocks.
  virtual std::span<const Batch> receive() = 0;
  // Readable when `receive` has something, once `may_sleep` has said yes. That call ends the last batches.
  virtual int descriptor() const = 0;
  virtual bool may_sleep() { return true; }
  // Called about once a second while it is used, and then until it returns false, to give idle memory back.
  virtual bool trim() { return false; }
  // Passes a received packet, with its route, to the slot that its destination QP names. A batch goes
  // whole to the owner of its first packet, but may hold packets for several.
  virtual void hand_on(const wire::Route& route, std::span<const std::byte> packet) = 0;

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
