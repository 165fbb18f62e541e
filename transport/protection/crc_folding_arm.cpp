#include "transport/protection/crc_folding.hpp"

#ifdef __AARCH64EL__
#include <arm_neon.h>
#include <sys/auxv.h>

#include <bit>

#define METAROCE_PMULL gnu::target("+crypto")

namespace metaroce::protection::folding {
namespace {

// The 16 bytes become 16 others that would have the same effect on the CRC `distance` bytes further on.
template <unsigned distance>
[[METAROCE_PMULL]] uint64x2_t carry(uint64x2_t bytes) {
  const poly64x2_t halves = vreinterpretq_p64_u64(bytes);
  const poly64x2_t factors =
      vreinterpretq_p64_s64(int64x2_t{power(8 * distance + 32), power(8 * distance - 32)});
  return vreinterpretq_u64_p128(vmull_p64(vgetq_lane_p64(halves, 0), vgetq_lane_p64(factors, 0))) ^
         vreinterpretq_u64_p128(vmull_high_p64(halves, factors));
}

// What was read is what is stored, so the copy agrees with its CRC even if the source is changing.
template <bool copies>
uint64x2_t read(const std::byte* from, std::byte* to, size_t at) {
  uint64x2_t word;
  __builtin_memcpy(&word, from + at, sizeof word);
  if constexpr (copies) {
    asm("" : "+w"(word));  // Or the compiler may read it twice.
    __builtin_memcpy(to + at, &word, sizeof word);
  }
  return word;
}

// Eight lanes, so that one's multiplications need not wait for another's.
template <bool copies>
[[METAROCE_PMULL]] Remainder run(uint32_t crc, const std::byte* from, size_t size, std::byte* to) {
  constexpr size_t lane_count = least_size / 16;
  uint64x2_t lanes[lane_count];
#pragma GCC unroll 8
  for (size_t i = 0; i < lane_count; ++i) lanes[i] = read<copies>(from, to, 16 * i);
  lanes[0] ^= uint64x2_t{~crc, 0};
  size_t at = least_size;
  for (; at + least_size <= size; at += least_size) {
#pragma GCC unroll 8
    for (size_t i = 0; i < lane_count; ++i)
      lanes[i] = carry<least_size>(lanes[i]) ^ read<copies>(from, to, at + 16 * i);
  }
  uint64x2_t last = lanes[0];
#pragma GCC unroll 8
  for (size_t i = 1; i < lane_count; ++i) last = carry<16>(last) ^ lanes[i];
  for (; at != size; at += 16) last = carry<16>(last) ^ read<copies>(from, to, at);
  return std::bit_cast<Remainder>(last);
}

}  // namespace

bool is_supported() {
  static const bool has_pmull = (getauxval(AT_HWCAP) & HWCAP_PMULL) != 0;
  return has_pmull;
}

// ISA-L has the same instructions here, and chooses among them by the processor's model.
bool is_widest() { return false; }

Remainder fold(uint32_t crc, const std::byte* from, size_t size) {
  return run<false>(crc, from, size, nullptr);
}

Remainder fold_and_copy(uint32_t crc, const std::byte* from, size_t size, std::byte* to) {
  return run<true>(crc, from, size, to);
}

}  // namespace metaroce::protection::folding
#endif
