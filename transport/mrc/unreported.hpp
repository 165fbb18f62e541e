// The packets that have come out of order since the last SACK, as ranges that each fit one bitmap. Runs from
// several paths arrive interleaved, so a single range would need a SACK for nearly every packet.
#pragma once

#include <array>
#include <span>
#include <utility>

#include "transport/mrc/headers.hpp"

namespace metaroce::mrc {

class Unreported {
 public:
  struct Range {
    Psn low;
    Psn high;
  };

  // That of the latest packet is first.
  std::span<const Range> ranges() const { return std::span(ranges_).first(count_); }
  void clear() { count_ = 0; }

  // False: it fits no range, and there is no room for another.
  bool add(Psn psn) {
    size_t at = 0;
    while (at < count_ && (psn - ranges_[at].low >= sack_span || ranges_[at].high - psn >= sack_span)) ++at;
    if (at == ranges_.size()) return false;
    if (at == count_) ranges_[count_++] = {psn, psn};
    Range& range = ranges_[at];
    if (psn - range.low < 0) range.low = psn;
    if (psn - range.high > 0) range.high = psn;
    std::swap(range, ranges_[0]);
    return true;
  }

 private:
  std::array<Range, 8> ranges_;
  size_t count_ = 0;
};

}  // namespace metaroce::mrc
