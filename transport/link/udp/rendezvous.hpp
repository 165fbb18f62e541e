// How a process finds the group that has a port, or founds it.
//
// The rendezvous is a listening socket named for the port. Whoever binds that name founds the group. All that
// members share lies in the queue of one more socket, the bundle. A newcomer connects to the rendezvous and
// gets the bundle from any member, or borrows it if all are stopped.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

#include "transport/link/udp/socket_store.hpp"
#include "transport/os/fd.hpp"
#include "transport/os/shared_memory.hpp"

namespace metaroce::link {

class Rendezvous {
 public:
  // Throws Error. A new group has `memory_size` bytes of zeros. One that `metaroce serve` has named shares
  // only that, and leaves the port alone.
  Rendezvous(uint16_t port, size_t memory_size, const std::string& served_name = {});

  int descriptor() const { return handles_.listener.get(); }
  // Answers those who are waiting.
  void admit();

  // The group's memory, and the file that it lies in.
  void* memory() const { return handles_.mapping.data() + header_size; }
  int memory_file() const { return handles_.memory.get(); }
  const SocketStore& store() const { return handles_.store; }

 private:
  static constexpr size_t header_size = 4096;

  struct Handles {
    os::Fd offer;   // Of the bundle. It stands for as long as we hold any handle.
    os::Fd bundle;  // It closes after what it holds, so that the group ends in one step.
    os::Fd listener;
    os::Fd memory;
    os::SharedMemory mapping;
    SocketStore store;
  };

  Handles found() const;
  Handles unpack(os::Fd bundle) const;
  std::string bundles() const { return name_ + "/ring/"; }
  bool enter(Handles handles);
  void check_owner(int connection) const;

  const uint16_t port_;
  const size_t size_;
  const bool is_served_;
  const std::string name_;
  const uid_t user_;
  Handles handles_;
  os::Fd spare_;  // Given up for a moment to answer when the process has no descriptor left.
  int refusals_ = 0;
};

}  // namespace metaroce::link
