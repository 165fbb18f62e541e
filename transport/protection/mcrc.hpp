// The mCRC: Ethernet's CRC-32 over the headers, the payload and the padding (§4.1).
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace metaroce::protection {

constexpr size_t mcrc_size = 4;

// `before` is the CRC of any bytes that count as coming first.
uint32_t mcrc(std::span<const std::byte> bytes, uint32_t before = 0);
// Fills the packet's last four bytes.
void seal(std::span<std::byte> packet, uint32_t before = 0);
// Copies from `source` to `payload`, which is part of the packet, and seals it, in one pass over the bytes.
void fill_and_seal(std::span<std::byte> packet, std::span<std::byte> payload, const std::byte* source,
                   uint32_t before = 0);
bool is_intact(std::span<const std::byte> packet);

}  // namespace metaroce::protection
