#include "transport/protection/crc_folding.hpp"

#ifdef __x86_64__
#include <immintrin.h>

#include <bit>

#define METAROCE_WIDE gnu::target("avx2,pclmul,vpclmulqdq,prfchw")

namespace metaroce::protection::folding {
namespace {

// Each 16 bytes become 16 others that would have the same effect on the CRC `distance` bytes further on.
template <unsigned distance>
[[METAROCE_WIDE]] __m256i carry(__m256i bytes) {
  constexpr int64_t low = power(8 * distance + 32), high = power(8 * distance - 32);
  const __m256i factors = _mm256_set_epi64x(high, low, high, low);
  return _mm256_clmulepi64_epi128(bytes, factors, 0x00) ^ _mm256_clmulepi64_epi128(bytes, factors, 0x11);
}

[[METAROCE_WIDE]] __m128i carry_16(__m128i bytes) {
  return _mm256_castsi256_si128(carry<16>(_mm256_zextsi128_si256(bytes)));
}

// What was read is what is stored, so the copy agrees with its CRC even if the source is changing.
template <bool copies>
struct Reader {
  const std::byte* from;
  std::byte* to;

  template <class Word>
  [[METAROCE_WIDE]] Word read(size_t at) const {
    Word word;
    __builtin_memcpy(&word, from + at, sizeof word);
    if constexpr (copies) {
      asm("" : "+x"(word));  // Or the compiler may read it twice.
      __builtin_memcpy(to + at, &word, sizeof word);
    }
    return word;
  }
  [[METAROCE_WIDE]] __m256i operator[](size_t at) const { return read<__m256i>(at); }
};

// Four lanes, so that one's multiplications need not wait for another's.
template <bool copies>
[[METAROCE_WIDE]] Remainder run(uint32_t crc, Reader<copies> in, size_t size) {
  __m256i a = in[0] ^ _mm256_set_epi64x(0, 0, 0, ~crc), b = in[32], c = in[64], d = in[96];
  size_t at = least_size;
  for (; at + 128 <= size; at += 128) {
    if constexpr (copies) {
      // Another core last read the buffer, and takes long to let go of each line.
      constexpr size_t ahead = 4096;
      for (const size_t line : {0, 64}) __builtin_prefetch(in.to + at + line + ahead, 1);
    }
    a = carry<128>(a) ^ in[at];
    b = carry<128>(b) ^ in[at + 32];
    c = carry<128>(c) ^ in[at + 64];
    d = carry<128>(d) ^ in[at + 96];
  }
  d ^= carry<96>(a) ^ carry<64>(b) ^ carry<32>(c);
  for (; at + 32 <= size; at += 32) d = carry<32>(d) ^ in[at];
  __m128i last = carry_16(_mm256_castsi256_si128(d)) ^ _mm256_extracti128_si256(d, 1);
  if (at != size) last = carry_16(last) ^ in.template read<__m128i>(at);
  return std::bit_cast<Remainder>(last);
}

}  // namespace

bool is_supported() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("vpclmulqdq"); }
bool is_widest() { return is_supported() && !__builtin_cpu_supports("avx512f"); }

Remainder fold(uint32_t crc, const std::byte* from, size_t size) {
  return run<false>(crc, {from, nullptr}, size);
}

Remainder fold_and_copy(uint32_t crc, const std::byte* from, size_t size, std::byte* to) {
  return run<true>(crc, {from, to}, size);
}

}  // namespace metaroce::protection::folding
#endif
