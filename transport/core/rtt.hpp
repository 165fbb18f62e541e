// Round trip times, and the timeouts that follow from them (§4.5).
#pragma once

#include <algorithm>

#include "transport/core/profile.hpp"

namespace metaroce::core {

struct Rtt {
  Duration smoothed{0};
  Duration deviation{0};
  Duration latest{0};

  bool is_known() const { return smoothed != Duration::zero(); }

  void sample(Duration rtt, double alpha) {
    latest = std::max(rtt, Duration(1));
    if (!is_known()) {
      smoothed = latest;
      deviation = latest / 2;
      return;
    }
    deviation +=
        std::chrono::duration_cast<Duration>(2 * std::min(alpha, 0.5) * (abs(latest - smoothed) - deviation));
    smoothed += std::chrono::duration_cast<Duration>(alpha * (latest - smoothed));
  }

  // A queue that holds steady shrinks the deviation to nothing, so the margin has a floor.
  Duration timeout(const Profile& profile) const {
    const Duration margin = std::max(4 * deviation, smoothed / 2) + profile.rho;
    // A limit below the round trip would have every packet sent again.
    const Duration most = std::max({profile.rto_max, smoothed * 3 / 2, latest});
    return std::min(most, std::max({profile.rto_min, smoothed + margin, latest}));
  }

  // §4.7. Worth having only where it comes before the timeout.
  Duration tail_probe(const Profile& profile) const {
    return smoothed + std::max(2 * deviation, smoothed / 4) + 2 * profile.rho;
  }
};

}  // namespace metaroce::core
