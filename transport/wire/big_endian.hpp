#pragma once

#include <cstdint>

#include "transport/wire/bytes.hpp"

namespace metaroce::wire {

template <class Number>
Number load(Bytes bytes, size_t at) {
  uint64_t value = 0;
  for (const std::byte byte : bytes.subspan(at, sizeof(Number)))
    value = value << 8 | std::to_integer<uint8_t>(byte);
  return static_cast<Number>(value);
}

template <class Number>
void store(std::span<std::byte> bytes, size_t at, Number value) {
  for (size_t i = 0; i < sizeof value; ++i)
    bytes[at + i] = static_cast<std::byte>(value >> 8 * (sizeof value - 1 - i));
}

}  // namespace metaroce::wire
