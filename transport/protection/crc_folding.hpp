// CRC-32 by carry-less multiplication, 32 bytes an instruction. ISA-L has this width only with AVX-512, and
// cannot copy as it goes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace metaroce::protection::folding {

// Bytes that have the CRC of all that was folded into them, if it is taken without the initial inversion.
using Remainder = std::array<std::byte, 16>;

constexpr size_t least_size = 128;

// The rest are defined only where this is true.
#ifdef __x86_64__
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
