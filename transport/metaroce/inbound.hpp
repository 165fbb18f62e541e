#pragma once

#include <vector>

#include "transport/core/arrivals.hpp"
#include "transport/core/reorder_pool.hpp"
#include "transport/core/ring.hpp"
#include "transport/core/work.hpp"
#include "transport/metaroce/packets.hpp"
#include "transport/metaroce/wire/headers.hpp"

namespace metaroce::protocol {

// A message from the peer that is not yet complete here: the "virtual receive WQE" of §3.1.
struct Inbound {
  struct Facts {
    wire::Reth reth;  // For a send, only the length.
    uint64_t operand = 0;
    uint64_t compare = 0;
    uint64_t response = 0;  // The ticket of a read that has been answered.
    uintptr_t target = 0;   // Where a write under RC ordering goes. Only ever compared.
    uint32_t stored = 0;    // Its first bytes, which came in order and in their turn.
    uint32_t immediate = 0;
    wire::Csn csn;
    Operation operation = Operation::send;
    bool is_open = false;  // Some packet has arrived, so the rest of this means something.
    bool has_receive = false;
    bool has_immediate = false;
    bool invalidates = false;
    bool solicited = false;
    // A send seems to end, with no word that it does: it has filled its buffer, or its one packet would be
    // full at a smaller MTU.
    bool seems_to_end = false;
    bool is_answered = false;
    bool is_reported = false;
  } facts;
  Arrivals arrivals;
  std::vector<std::byte> tail;  // The last bytes of a write under RC ordering.
  HeldPackets held;             // What has come before its turn.
};

// In MSN order, from the oldest that is not complete, with gaps for those that have not begun.
using InboundQueue = Ring<Inbound>;

}  // namespace metaroce::protocol
