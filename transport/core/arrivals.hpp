#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace metaroce::core {

// Which packets of a message have been placed.
class Arrivals {
 public:
  void reset() {
    first_ = count_ = span_ = expected_ = 0;
    rest_.clear();
  }

  // A send's length is known only from its last packet.
  void expect(uint32_t packets) { expected_ = packets; }
  uint32_t expected() const { return expected_; }
  uint32_t count() const { return count_; }
  uint32_t span() const { return span_; }  // The highest POSN so far, plus one.
  bool gapless() const { return count_ == span_; }
  bool complete() const { return expected_ != 0 && count_ == expected_; }

  bool has(uint32_t posn) const {
    const uint64_t word = posn < 64 ? first_ : posn / 64 <= rest_.size() ? rest_[posn / 64 - 1] : 0;
    return (word >> posn % 64 & 1) != 0;
  }
  // So that `add` cannot fail.
  void reserve(uint32_t posn) {
    if (posn / 64 > rest_.size()) rest_.resize(posn / 64);
  }

  void add(uint32_t posn) {
    reserve(posn);
    (posn < 64 ? first_ : rest_[posn / 64 - 1]) |= uint64_t{1} << posn % 64;
    span_ = std::max(span_, posn + 1);
    ++count_;
  }

 private:
  uint64_t first_ = 0;
  std::vector<uint64_t> rest_;
  uint32_t count_ = 0;
  uint32_t span_ = 0;
  uint32_t expected_ = 0;
};

}  // namespace metaroce::core
