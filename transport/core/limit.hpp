// What keeps a QP from sending faster.
#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "transport/core/time.hpp"

namespace metaroce::core {

enum class Limit : uint8_t { program, window, rate_hint, rnr, budget, cpu };

constexpr std::array limit_names{"program", "window", "rate hint", "RNR", "budget", "CPU"};

// Tells which has held for most of the last moments.
class LimitMeter {
 public:
  void note(Limit limit, Time now) {
    if (limit == limit_) return;
    const Duration held = now - std::exchange(since_, now);
    const float kept = memory / (memory + static_cast<float>(held.count()));
    for (float& share : shares_) share *= kept;
    shares_[static_cast<size_t>(std::exchange(limit_, limit))] += 1 - kept;
  }

  Limit usual(Time now) const {
    LimitMeter until_now = *this;
    until_now.note(limit_ == Limit::program ? Limit::window : Limit::program, now);
    return static_cast<Limit>(std::ranges::max_element(until_now.shares_) - until_now.shares_.begin());
  }

 private:
  static constexpr float memory = 2e8;  // In nanoseconds.

  std::array<float, limit_names.size()> shares_{};
  Limit limit_ = Limit::program;
  Time since_;
};

}  // namespace metaroce::core
