// One direction of a cable, with the queue of the port that feeds it.
#pragma once

#include <optional>

#include "tools/sim/random.hpp"
#include "tools/sim/scheduler.hpp"
#include "transport/wire/address.hpp"

namespace metaroce::sim {

// What a packet takes on the wire besides its UDP payload: Ethernet with its gap, IPv4 and UDP.
constexpr size_t framing = 66;

constexpr Duration time_to_send(size_t bytes, uint64_t mbps) { return Duration(bytes * 8000 / mbps); }

// Every setting may change during a run.
struct Link {
  uint64_t mbps = 100'000;
  Duration delay{1000};
  Duration queue = Duration::max();       // A packet that would wait longer is dropped.
  Duration mark_after = Duration::max();  // One that waits longer is marked.
  Duration trim_after = Duration::max();  // A trimmable one that would wait longer is cut to its headers.
  Duration burst{0};                      // A token bucket's credit, as in Linux's tbf.

  // Each is a probability. Loss comes before the queue, so it costs the link no time.
  double loss = 0;
  double corruption = 0;
  double duplication = 0;
  double reordering = 0;
  Duration straggle{0};  // The most by which a reordered packet, or a duplicate, is late.
  bool is_dead = false;

  uint64_t bytes = 0;  // Carried.
  uint64_t overflows = 0;
  uint64_t losses = 0;  // By chance, or while it was dead.
  Time busy_until;

  Duration backlog(Time now) const { return std::max(busy_until - now, Duration::zero()); }
  // When the packet reaches the far end, if it does. An urgent one jumps the queue.
  std::optional<Time> carry(size_t size, bool is_urgent, wire::Ecn& ecn, Time now, Random& random);
};

}  // namespace metaroce::sim
