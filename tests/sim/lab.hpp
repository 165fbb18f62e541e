// Bulk transfers on a fabric like that of `metaroce lab`, and what they achieve.
#pragma once

#include "tools/sim/cluster.hpp"

namespace metaroce::sim::test {

using namespace std::chrono_literals;

// A link that the lab has limited: Linux's tbf with a burst of 256 KiB.
Link shaped(uint64_t mbps, Duration queue = 5ms);
// Software hosts, on links far faster than `down`.
Topology star(uint32_t hosts, const Link& down, uint32_t planes = 1);
Topology ecmp(uint32_t paths, const Link& each);
constexpr HostOptions software{.turn = 64, .reaction = 10us, .jitter = 60us};

struct Rates {
  std::vector<double> each;  // Mbit/s on the wire, but for what was sent in vain.

  double sum() const;
  double fairness() const;  // Jain's index.
};

class Lab {
 public:
  explicit Lab(const Topology& topology, const HostOptions& options = software, uint64_t seed = 1);

  // Keeps `depth` messages under way for good. Throws std::logic_error if one fails.
  Pair& flood(uint32_t from, uint32_t to, uint32_t bytes = 1 << 20, uint32_t depth = 128,
              core::Operation operation = core::Operation::write);
  void run(Duration time) { fabric.clock.run_for(time); }
  Rates measure(Duration time);
  // Of the times between completions during the latest `measure`.
  Duration gap(double quantile);

  Fabric fabric;
  Cluster cluster;

 private:
  std::deque<Pair> pairs_;
  std::vector<Duration> gaps_;
  Time completed_at_;
};

}  // namespace metaroce::sim::test
