// Hands out the QP numbers of a slot. A number rests after use, so that a packet that is still on its
// way cannot land in a new QP.
//
// The books are in a file of /dev/shm, and any write leaves them valid. So they outlast `kill -9`,
// and the whole port group.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "transport/os/shared_memory.hpp"

namespace metaroce::nic {

class QpNumbers {
 public:
  static constexpr std::chrono::seconds quarantine{1};

  // For the slot's owner. What the last one left in use begins its rest now. Throws os::Error.
  QpNumbers(uint16_t port, unsigned slot);

  // The next in turn that is neither in use nor at rest, if there is one.
  std::optional<uint32_t> find();
  bool is_any_at_rest() const;
  void take(uint32_t number);
  void give_back(uint32_t number);

 private:
  struct Books;
  Books& books() const;

  const unsigned slot_;
  os::SharedMemory memory_;
};

}  // namespace metaroce::nic
