// Hands out the QP numbers of a slot. A number rests after use, so that a packet that is still on its
// way cannot land in a new QP.
//
// The ledger of numbers is in a file of /dev/shm, and any write leaves it valid. So it outlasts `kill -9`,
// and the whole port group. Where it cannot tell what the slot's last owner used, every number rests.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>

#include "transport/os/shared_memory.hpp"

namespace metaroce::nic {

class QpNumbers {
 public:
  static constexpr std::chrono::seconds quarantine{1};

  // For the slot's owner. What the last one left in use begins its rest now. `last_file` is shared by the
  // port group, and names the file that the last owner had. Throws os::Error.
  QpNumbers(uint16_t port, unsigned slot, std::atomic<uint64_t>& last_file);

  // The next in turn that is neither in use nor at rest, if there is one.
  std::optional<uint32_t> find();
  bool is_any_at_rest() const;
  void take(uint32_t number);
  void give_back(uint32_t number);

 private:
  struct Ledger;
  Ledger& ledger() const;

  const unsigned slot_;
  os::SharedMemory memory_;
};

}  // namespace metaroce::nic
