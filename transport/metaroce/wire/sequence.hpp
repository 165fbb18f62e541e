// The 16-bit sequence spaces of chapter 2. Each is a type of its own, and wraps.
#pragma once

#include <cstdint>

namespace metaroce::wire {

template <class Space>
struct Sequence {
  uint16_t value = 0;

  Sequence operator+(int64_t steps) const { return {static_cast<uint16_t>(value + steps)}; }
  Sequence operator-(int64_t steps) const { return {static_cast<uint16_t>(value - steps)}; }
  // The shorter way round from `other`: negative if this comes before it.
  int operator-(Sequence other) const { return static_cast<int16_t>(value - other.value); }
  Sequence& operator++() { return *this = *this + 1; }

  bool operator==(const Sequence&) const = default;
  bool operator<(Sequence other) const { return *this - other < 0; }
  bool operator>=(Sequence other) const { return *this - other >= 0; }
};

using Fsn = Sequence<struct FlowSpace>;        // Packets of a flow (§2.5).
using Msn = Sequence<struct MessageSpace>;     // Messages of a tag (§2.2).
using Csn = Sequence<struct CompletionSpace>;  // Messages of a tag that consume a receive (§2.4).

// The POSN cannot wrap (§2.3).
constexpr uint32_t max_message_packets = 1U << 16;

}  // namespace metaroce::wire
