#include "tools/sim/workload.hpp"

#include <algorithm>
#include <list>

namespace metaroce::sim {

Outcome run(const Workload& workload, Fabric& fabric, Transport& transport) {
  const uint32_t hosts = fabric.topology().hosts;
  const bool is_incast = workload.pattern == Workload::Pattern::incast;
  const uint32_t peers = is_incast ? 1 : hosts / workload.groups - 1;
  Scheduler& clock = fabric.clock;
  std::vector<uint32_t> begun(hosts);
  std::list<std::unique_ptr<Channel>> channels;
  Outcome outcome;

  const std::function<void(uint32_t)> begin = [&](uint32_t from) {
    if (begun[from] == peers) return;
    const uint32_t distance = ++begun[from] * workload.groups;
    const auto channel =
        channels.insert(channels.end(), transport.open(from, is_incast ? 0 : (from + distance) % hosts));
    (*channel)->on_completion = [&, from, channel, start = clock.now()](bool has_succeeded) {
      if (has_succeeded) outcome.times.push_back(clock.now() - start);
      channels.erase(channel);
      begin(from);
    };
    (*channel)->write(workload.bytes);
  };

  const Time start = clock.now();
  for (uint32_t from = is_incast ? 1 : 0; from < hosts; ++from) {
    for (uint32_t i = 0; i < workload.width; ++i) begin(from);
  }
  while (!channels.empty() && clock.step()) continue;

  const double receivers = is_incast ? 1 : hosts;
  const auto done = static_cast<double>(outcome.times.size());
  outcome.gbps = done * workload.bytes * 8 / receivers / static_cast<double>((clock.now() - start).count());
  outcome.failed_share = 1 - done / (is_incast ? hosts - 1 : hosts * peers);
  std::ranges::sort(outcome.times);
  return outcome;
}

}  // namespace metaroce::sim
