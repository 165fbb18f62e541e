#pragma once

#include <cstdint>

#include "transport/link/fd.hpp"

namespace metaroce::link {

// Keeps every slot's socket open for as long as any member of the group lives.
//
// When a socket of an SO_REUSEPORT group closes, the kernel moves the last one into its place, and
// the filter would steer two slots wrongly. So each socket also lies, for ever unread, in a message
// in the queue of a socket pair, which every member holds. Members only peek.
struct Vault {
  static Vault create();

  // The bound socket of a slot, made now if the slot is the next new one. One process at a time may
  // call it. Throws Error.
  Fd fetch(unsigned slot, uint16_t port) const;

  Fd in;
  Fd out;
};

}  // namespace metaroce::link
