// The order in which an RC write's bytes reach memory.
//
// A program may poll a write's last byte, so the tail of a write that arrives out of order waits for the
// rest. In a region with relaxed ordering, later writes are placed on arrival too. Their tails wait for all
// that is before them, and a late packet leaves alone what a later write has placed.
#pragma once

#include "transport/metaroce/context.hpp"
#include "transport/metaroce/inbound.hpp"

namespace metaroce::protocol {

class WriteOrder {
 public:
  static constexpr uint32_t tail_size = 512;

  WriteOrder(const Segmentation& cut, Memory& memory, InboundQueue& messages)
      : cut_(cut), memory_(memory), messages_(messages) {}

  // All return false if the memory is gone. `target` is where the whole message goes.
  bool place(uint32_t index, std::byte* target, uint32_t posn, wire::Bytes payload, bool is_first_in_line);
  bool store_tail(uint32_t index);

  void clear() { open_bodies_ = 0; }

 private:
  static uint32_t body_size(const Inbound& message) {
    return message.facts.reth.length - message.tail.size();
  }

  using Copy = bool (Memory::*)(std::byte*, const std::byte*, size_t);
  bool store(uint32_t index, std::byte* to, wire::Bytes bytes, Copy copy);

  const Segmentation& cut_;
  Memory& memory_;
  InboundQueue& messages_;
  uint32_t open_bodies_ = 0;  // Writes in progress that are more than a tail.
};

}  // namespace metaroce::protocol
