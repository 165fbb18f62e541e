// CRC-32 by carry-less multiplication, on x86-64 and on Arm. ISA-L cannot copy as it goes, and takes 32 bytes
// an instruction only with AVX-512.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace metaroce::protection::folding {

// Bytes that have the CRC of all that was folded into them, if it is taken without the initial inversion.
using Remainder = std::array<std::byte, 16>;

constexpr size_t least_size = 128;

// x^n modulo the polynomial, with its bits reflected as the CRC's are. A reflected product is one bit short,
// which the shift makes up for.
consteval int64_t power(unsigned n) {
  uint32_t value = 0x80000000;
  for (; n != 0; --n) value = (value >> 1) ^ ((value & 1) != 0 ? 0xEDB88320 : 0);
  return int64_t{value} << 1;
}

// The rest are defined only where this is true.
#if defined(__x86_64__) || defined(__AARCH64EL__)
constexpr bool is_built = true;
#else
constexpr bool is_built = false;
#endif

bool is_supported();
// Whether ISA-L is slower where there is nothing to copy.
bool is_widest();

// `size` is a multiple of 16, and at least `least_size`. `crc` is that of the bytes before.
Remainder fold(uint32_t crc, const std::byte* from, size_t size);
Remainder fold_and_copy(uint32_t crc, const std::byte* from, size_t size, std::byte* to);

}  // namespace metaroce::protection::folding
