// Patterns of traffic that collectives make.
#pragma once

#include <vector>

#include "tools/sim/channel.hpp"
#include "tools/sim/fabric.hpp"

namespace metaroce::sim {

struct Workload {
  enum class Pattern : uint8_t {
    all_to_all,  // Each host writes to each other of its group, starting with the one after it.
    incast,      // Each of the others writes to host 0.
  };

  Pattern pattern = Pattern::all_to_all;
  uint32_t bytes = 0;   // Of each write, which has a new QP to itself.
  uint32_t width = 1;   // Writes that a host has under way.
  uint32_t groups = 1;  // Hosts belong to them by turns, so that each group is spread over the leaves.
};

struct Outcome {
  double gbps = 0;  // Into each host that receives: what arrived, over the time until the last write ended.
  double failed_share = 0;
  std::vector<Duration> times;  // Of the writes that succeeded, from the shortest.

  Duration percentile(size_t percent) const {
    return times.empty() ? Duration{} : times[(times.size() - 1) * percent / 100];
  }
};

Outcome run(const Workload& workload, Fabric& fabric, Transport& transport);

}  // namespace metaroce::sim
