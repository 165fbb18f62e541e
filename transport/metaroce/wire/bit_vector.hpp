// The vectors of an ack: bit i stands for the cumulative FSN + 1 + i (§8.5.9).
#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace metaroce::wire {

struct BitVector {
  static constexpr unsigned bits = 256;
  std::array<uint32_t, bits / 32> words{};

  bool test(unsigned bit) const { return bit < bits && (words[bit / 32] >> bit % 32 & 1) != 0; }
  void set(unsigned bit) { words[bit / 32] |= 1U << bit % 32; }
  bool any() const { return *this != BitVector{}; }

  // How many bits in a row are set, from bit 0.
  unsigned leading_run() const {
    unsigned run = 0;
    for (const uint32_t word : words) {
      run += std::countr_one(word);
      if (word != ~0U) break;
    }
    return run;
  }

  // Discards the lowest `count` bits.
  void shift(unsigned count) {
    const auto word = [&](size_t i) { return i < words.size() ? uint64_t{words[i]} : 0; };
    for (size_t i = 0; i < words.size(); ++i) {
      const size_t from = i + count / 32;
      words[i] = static_cast<uint32_t>((word(from) | word(from + 1) << 32) >> count % 32);
    }
  }

  bool operator==(const BitVector&) const = default;
};

}  // namespace metaroce::wire
