// RC's promises about memory on a wire without order, and without a reorder buffer.
//
// A program may poll a write's last byte, or a small write that follows its data, and may write twice
// to one place. So the tail of each write waits until all before it is in memory, and a late packet
// leaves alone what a later write has placed. The tail is always stored before the ack that lets the
// requester complete the write, because that needs the acks of all before it too.
#pragma once

#include "transport/core/context.hpp"
#include "transport/core/inbound.hpp"

namespace metaroce::core {

class WriteOrder {
 public:
  static constexpr uint32_t tail_size = 512;

  WriteOrder(const Context& context, Memory& memory, InboundQueue& messages)
      : context_(context), memory_(memory), messages_(messages) {}

  // Both return false if the memory is gone. `target` is where the whole message goes.
  bool place(uint32_t index, std::byte* target, uint64_t offset, wire::Bytes payload);
  bool store_tail(uint32_t index);

  void clear() { open_bodies_ = 0; }

 private:
  static uint32_t body_size(const Inbound& message) {
    return message.facts.reth.length - message.tail.size();
  }

  using Copy = bool (Memory::*)(std::byte*, const std::byte*, size_t);
  bool store(uint32_t index, std::byte* to, wire::Bytes bytes, Copy copy);

  const Context& context_;
  Memory& memory_;
  InboundQueue& messages_;
  uint32_t open_bodies_ = 0;  // Writes in progress that are more than a tail.
};

}  // namespace metaroce::core
