// How a process finds the group that has a port, or founds it.
//
// The door is a listening socket named for the port. Whoever binds that name founds the group. All that
// members share lies in the queue of one more socket, the key ring. A newcomer connects to the door and
// gets the ring from any member, or borrows it if all are stopped.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

#include "transport/link/fd.hpp"
#include "transport/link/shared_memory.hpp"
#include "transport/link/vault.hpp"

namespace metaroce::link {

class Door {
 public:
  // Throws Error. A new group has `memory_size` bytes of zeros.
  Door(uint16_t port, size_t memory_size);

  int descriptor() const { return keys_.listener.get(); }
  // Answers those who are waiting.
  void admit();

  // The group's memory, and the file that it lies in.
  void* memory() const { return keys_.mapping.data() + header_size; }
  int memory_file() const { return keys_.memory.get(); }
  const Vault& vault() const { return keys_.vault; }

 private:
  static constexpr size_t header_size = 4096;

  struct Keys {
    Fd offer;  // Of the ring. It stands for as long as we hold any key.
    Fd ring;   // It closes after what it holds, so that the group ends in one step.
    Fd listener;
    Fd memory;
    SharedMemory mapping;
    Vault vault;
  };

  Keys found() const;
  Keys unpack(Fd ring) const;
  std::string rings() const { return name_ + "/ring/"; }
  bool enter(Keys keys);
  void check_owner(int connection) const;

  const uint16_t port_;
  const size_t size_;
  const std::string name_;
  const uid_t user_;
  Keys keys_;
  Fd spare_;  // Given up for a moment to answer when the process has no descriptor left.
  int refusals_ = 0;
};

}  // namespace metaroce::link
