#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "transport/link/udp/port_group.hpp"
#include "transport/os/fd.hpp"

namespace metaroce::link {

// Keeps every slot's socket open for as long as any member of the group lives.
//
// When a socket of an SO_REUSEPORT group closes, the kernel moves the last one into its place, and
// the filter would steer two slots wrongly. So each socket also lies, for ever unread, in a message
// in the queue of a socket pair, which every member holds. Members only peek.
//
// A member may stop or die between any two steps, so there is no lock: the next one finishes its work.
struct SocketStore {
  // In the group's memory.
  struct Index {
    std::array<std::atomic<uint64_t>, max_slots> inodes;  // Of each slot's socket; 0 until it is in here.
    std::atomic<uint32_t> bound;  // How many of them. The order of binding gives each its place.
  };

  // These throw Error.
  static SocketStore create(Index& index);
  // Slot 0's socket, which is not yet bound.
  void add_first() const;
  // The bound socket of a slot.
  os::Fd fetch(unsigned slot, uint16_t port) const;

  os::Fd in;
  os::Fd out;
  Index* index = nullptr;

 private:
  void keep(const os::Fd& socket) const;
  os::Fd find(unsigned slot) const;
};

}  // namespace metaroce::link
