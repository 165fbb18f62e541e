// How a process finds the group that has a port, or founds it.
//
// The door is a listening socket named for the port. Whoever binds that name founds the group.
// Whoever connects to it gets, from any member, the same descriptors that the member has.
#pragma once

#include <sys/types.h>

#include <cstdint>

#include "transport/link/fd.hpp"
#include "transport/link/vault.hpp"

namespace metaroce::link {

class Door {
 public:
  // Throws Error. A new group has `memory_size` bytes of zeros, and slot 0's socket in its vault.
  Door(uint16_t port, size_t memory_size);

  int descriptor() const { return listener_.get(); }
  // Answers those who are waiting.
  void admit();

  int memory() const { return memory_.get(); }
  const Vault& vault() const { return vault_; }

 private:
  bool found(size_t memory_size);
  bool accept_welcome(int connection);
  void check_owner(int connection) const;

  uint16_t port_;
  uid_t user_;
  Fd listener_;  // First, so that it closes last: while the door stands, nobody tries the port.
  Fd memory_;
  Vault vault_;
  Fd spare_;  // Given up for a moment to answer when the process has no descriptor left.
};

}  // namespace metaroce::link
