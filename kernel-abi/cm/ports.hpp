// The port spaces of one network namespace, which are not TCP's or UDP's. A port is held as an abstract
// Unix name, which has the same scope and ends with its process.
#pragma once

#include <bitset>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "kernel-abi/cm/message.hpp"
#include "transport/os/fd.hpp"

namespace metaroce::cm {

class Ports {
 public:
  // The port is free again once this ends, which must be before Ports does.
  using Claim = std::shared_ptr<void>;

  // Takes `port` on all `addresses`, unless it is held on one of them or on one of `overlapping`.
  // For 0, it sets `port` to a free one. Fails with EADDRINUSE.
  static Claim bind(Space space, uint16_t& port, std::span<const wire::Address> addresses,
                    std::span<const wire::Address> overlapping);

  // Shows in `ss -xa` that requests are now taken there, so that a script can wait for a server.
  static os::Fd announce(Space space, const Endpoint& listener);

  // Sets `port` to one that no other connecting id has. It only names that end, and nothing is steered
  // by it, so such ports are held in blocks: a thousand ids need not cost a thousand descriptors.
  Claim lend(uint16_t& port);

 private:
  static constexpr uint16_t block_size = 64;
  struct Block {
    os::Fd name;
    std::bitset<block_size> lent;
  };

  std::map<uint16_t, Block> blocks_;  // By their first port.
};

}  // namespace metaroce::cm
