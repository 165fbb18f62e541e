#include "transport/nic/rate_meter.hpp"

#include <bit>
#include <thread>

#include "transport/core/rate_share.hpp"

namespace metaroce::nic {
namespace {

constexpr Duration period = std::chrono::milliseconds(4);
// What another process said longer ago than this, it would have said again by now if it still held.
constexpr Duration stale_after = 4 * period;
// Small packets show what a call costs, not how fast bytes can go.
constexpr size_t least_bulk = 32 << 10;
// Until something has been measured, the hint should hold nobody back.
constexpr double unmeasured_mbps = 100'000;

}  // namespace

RateMeter::RateMeter(link::PortGroup& group, unsigned slot, uint32_t fixed_gbps)
    : group_(group),
      slot_(slot),
      fixed_mbps_(fixed_gbps * 1000),
      cores_(std::max(std::thread::hardware_concurrency(), 1U)) {}

void RateMeter::count_work(size_t bytes, Time start) {
  if (bytes < least_bulk) return;
  bytes_ += bytes;
  spent_ += now() - start;
}

void RateMeter::end_period(engine::Engine& engine, Time now) {
  const engine::Census census = engine.census();
  engine.restart_census();
  if (spent_ != Duration::zero()) {
    // A period in which the thread was preempted says little, so the estimate falls slowly.
    const double mbps = 8000.0 * static_cast<double>(bytes_) / static_cast<double>(spent_.count());
    drain_mbps_ += (mbps - drain_mbps_) * (drain_mbps_ == 0 ? 1 : mbps > drain_mbps_ ? 0.5 : 0.0625);
  }
  const core::Bottleneck own{static_cast<uint64_t>(drain_mbps_ != 0 ? drain_mbps_ : unmeasured_mbps),
                             census.senders};
  const auto statuses = group_.statuses();
  statuses[slot_].senders = own.senders;
  statuses[slot_].drain_mbps = own.mbps;
  statuses[slot_].updated_ns = monotonic(now).count();

  core::Bottleneck host;
  unsigned threads = 0;
  for (const link::SlotStatus& status : statuses) {
    const bool is_busy =
        status.senders != 0 && abs(monotonic(now) - Duration(status.updated_ns)) < stale_after;
    if (!is_busy && &status != &statuses[slot_]) continue;
    host.senders += status.senders;
    host.mbps += status.drain_mbps;
    ++threads;
  }
  if (threads > cores_) host.mbps = host.mbps * cores_ / threads;
  if (link_mbps_ != 0)
    host.mbps = std::min(host.mbps, uint64_t{link_mbps_} * std::max(std::popcount(census.interfaces), 1));
  hint_ = fixed_mbps_ != 0 ? core::Bottleneck{fixed_mbps_, host.senders}.share() : core::rate_hint(own, host);

  period_end_ = now + period;
  bytes_ = 0;
  spent_ = {};
}

}  // namespace metaroce::nic
