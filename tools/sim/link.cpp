#include "tools/sim/link.hpp"

namespace metaroce::sim {

std::optional<Time> Link::carry(size_t size, bool is_urgent, wire::Ecn& ecn, Time now, Random& random) {
  if (is_dead || random.chance(loss)) {
    ++losses;
    return std::nullopt;
  }
  const Duration wait = is_urgent ? Duration::zero() : backlog(now);
  if (wait > queue) {
    ++overflows;
    return std::nullopt;
  }
  if (wait > mark_after && ecn != wire::Ecn::not_capable) ecn = wire::Ecn::congestion;

  const Duration sending = time_to_send(size + framing, mbps);
  bytes += size + framing;
  busy_until = std::max(busy_until, now - burst) + sending;
  const Time sent = is_urgent ? now + sending : std::max(busy_until, now);
  return sent + delay + (random.chance(reordering) ? random.up_to(straggle) : Duration::zero());
}

}  // namespace metaroce::sim
