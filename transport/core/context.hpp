// What the parts of one QP share.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>

#include "transport/core/counters.hpp"
#include "transport/core/host.hpp"
#include "transport/core/profile.hpp"
#include "transport/core/time.hpp"

namespace metaroce::core {

// The verbs attributes that the core obeys. They may change at any time.
struct Attributes {
  // 0: the QP never gives up. A QP that only responds is never given one, and keeps this.
  Duration timeout = std::chrono::seconds(1);
  uint8_t retry_count = 7;
  uint8_t rnr_retry = 7;  // 7: no limit.
  uint8_t max_reads = 1;  // Reads and atomics under way.
  Duration rnr_backoff = std::chrono::microseconds(640);
  bool paused = false;  // No new request starts.
};

struct Context {
  Nic& nic;
  uint32_t number = 0;
  bool is_rc = false;

  uint32_t peer = 0;
  uint32_t mtu = 1024;  // A power of two.
  Profile profile;
  Attributes attributes;
  Counters counters;
  Time now;  // As the caller last gave it.

  uint32_t reads_requested = 0;  // Reads and atomics of all tags, in each direction.
  uint32_t reads_served = 0;

  bool keeps_rc_order() const { return is_rc && profile.rc_ordering; }
  wire::Base base(wire::Opcode opcode, size_t flow) const {
    return {opcode, static_cast<uint16_t>(flow), peer, number};
  }

  uint32_t packets_in(uint64_t length) const {
    return length <= mtu ? 1 : (length + mtu - 1) >> std::countr_zero(mtu);
  }
  uint64_t offset_of(uint16_t posn) const { return uint64_t{posn} * mtu; }
  uint32_t payload_size(uint64_t length, uint16_t posn) const {
    return std::min<uint64_t>(mtu, length - offset_of(posn));
  }

  // The payload of a packet in a message of known length, less any undisclosed padding (§5.2.5).
  // None if the packet does not fit the message.
  std::optional<wire::Bytes> payload_in(uint64_t length, const wire::Data& data) const {
    const uint16_t posn = data.meth.posn;
    if (posn >= packets_in(length)) return std::nullopt;
    const size_t size = payload_size(length, posn);
    const size_t slack = posn + 1U == packets_in(length) ? 3 : 0;
    if (data.payload.size() < size || data.payload.size() > size + slack) return std::nullopt;
    return data.payload.first(size);
  }
};

}  // namespace metaroce::core
