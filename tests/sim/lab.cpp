#include "tests/sim/lab.hpp"

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "transport/protection/mcrc.hpp"

namespace metaroce::sim::test {
namespace {

constexpr Link veth{.mbps = 20'000, .delay = 5us};

}  // namespace

Link shaped(uint64_t mbps, Duration queue) {
  const Duration burst = time_to_send(256 << 10, mbps);
  return {.mbps = mbps, .delay = veth.delay, .queue = queue + burst, .burst = burst};
}

Topology star(uint32_t hosts, const Link& down, uint32_t planes) {
  return {.hosts = hosts, .planes = planes, .up = veth, .down = down};
}

Topology ecmp(uint32_t paths, const Link& each) {
  return {.hosts_per_leaf = 1, .spines = paths, .up = veth, .down = veth, .trunk = each};
}

double Rates::sum() const { return std::accumulate(each.begin(), each.end(), 0.0); }

double Rates::fairness() const {
  const double squares = std::inner_product(each.begin(), each.end(), each.begin(), 0.0);
  return sum() * sum() / (static_cast<double>(each.size()) * squares);
}

Lab::Lab(const Topology& topology, const HostOptions& options, uint64_t seed)
    : fabric(topology, seed), cluster(fabric, options) {
  cluster.attributes.max_reads = 16;
}

Pair& Lab::flood(uint32_t from, uint32_t to, uint32_t bytes, uint32_t depth, core::Operation operation) {
  Pair& pair = pairs_.emplace_back(cluster, from, to);
  pair.on_completion = [=, this, &pair](bool has_succeeded) {
    if (!has_succeeded) throw std::logic_error("a work request failed");
    const Time now = fabric.clock.now();
    gaps_.push_back(now - std::exchange(completed_at_, now));
    pair.post(operation, bytes);
  };
  for (uint32_t i = 0; i < depth; ++i) pair.post(operation, bytes);
  return pair;
}

Rates Lab::measure(Duration time) {
  const auto received = [](Pair& pair) {
    return static_cast<double>(pair.requester.counters().bytes_received +
                               pair.responder.counters().bytes_received);
  };
  Rates rates;
  for (Pair& pair : pairs_) rates.each.push_back(received(pair));
  gaps_.clear();
  completed_at_ = fabric.clock.now();
  run(time);
  gaps_.push_back(fabric.clock.now() - completed_at_);

  const double overhead = static_cast<double>(wire::packet_size(wire::Opcode::write, cluster.mtu) +
                                              protection::mcrc_size + framing) /
                          cluster.mtu;
  for (size_t i = 0; i < rates.each.size(); ++i) {
    rates.each[i] =
        (received(pairs_[i]) - rates.each[i]) * overhead * 8000 / static_cast<double>(time.count());
  }
  return rates;
}

Duration Lab::gap(double quantile) {
  std::ranges::sort(gaps_);
  return gaps_[static_cast<size_t>(quantile * static_cast<double>(gaps_.size() - 1))];
}

}  // namespace metaroce::sim::test
