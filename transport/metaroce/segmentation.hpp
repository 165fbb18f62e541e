// How a message is cut into packets (§2.3).
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <optional>

#include "transport/metaroce/wire/headers.hpp"

namespace metaroce::protocol {

struct Segmentation {
  uint32_t packets_in(uint64_t length) const {
    return length <= mtu ? 1 : (length + mtu - 1) >> std::countr_zero(mtu);
  }
  uint64_t offset_of(uint32_t posn) const { return uint64_t{posn} * mtu; }
  uint32_t payload_size(uint64_t length, uint32_t posn) const {
    return std::min<uint64_t>(mtu, length - offset_of(posn));
  }

  // The payload of a packet in a message of known length, less any undisclosed padding (§5.2.5).
  // None if the packet does not fit the message.
  std::optional<wire::Bytes> payload_in(uint64_t length, uint32_t posn, wire::Bytes payload,
                                        bool may_be_padded) const {
    if (posn >= packets_in(length)) return std::nullopt;
    const size_t size = payload_size(length, posn);
    const size_t slack = posn + 1 == packets_in(length) && may_be_padded ? 3 : 0;
    if (payload.size() < size || payload.size() > size + slack) return std::nullopt;
    return payload.first(size);
  }

  uint32_t mtu = 1024;  // A power of two.
};

}  // namespace metaroce::protocol
