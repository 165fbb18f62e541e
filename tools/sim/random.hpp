// Random choices that a seed replays on any platform, which the standard distributions do not promise.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "transport/core/time.hpp"

namespace metaroce::sim {

// SplitMix64's finaliser.
constexpr uint64_t mix(uint64_t value) {
  value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9;
  value = (value ^ value >> 27) * 0x94D049BB133111EB;
  return value ^ value >> 31;
}

class Random {
 public:
  explicit Random(uint64_t seed) : state_(mix(seed)) {}

  uint64_t next() { return mix(state_ += 0x9E3779B97F4A7C15); }
  uint64_t below(uint64_t limit) { return next() % limit; }
  uint64_t between(uint64_t least, uint64_t most) { return least + below(most - least + 1); }
  bool chance(double probability) {
    return probability > 0 && static_cast<double>(next() >> 11) < probability * 0x1p53;
  }
  core::Duration up_to(core::Duration most) { return core::Duration(below(most.count() + 1)); }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

 private:
  uint64_t state_;
};

}  // namespace metaroce::sim
