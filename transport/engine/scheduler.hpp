// Whose turn it is to send (§7.2).
//
// Every QP has a window of a few packets at least, and thousands of those together would overrun the one
// socket that they all send to. So the QPs for one remote process share a budget of bytes and packets in
// flight, resends included. A QP's own packets never hold it back.
#pragma once

#include <map>

#include "transport/core/peer.hpp"
#include "transport/engine/distance.hpp"
#include "transport/engine/endpoint.hpp"

namespace metaroce::engine {

struct Destination;

// QPs that share a budget, and queue for it.
struct Lane {
  Destination& destination;
  Queue<Endpoint> waiting;
  uint64_t in_flight = 0;
  Queue<Lane>::Node ready{this};
};

struct Destination {
  using Key = std::pair<wire::Address, unsigned>;  // A host, and a slot there.

  Key key;
  core::Peer peer;
  // QPs whose timers have run out have a budget of their own, so that dead ones cannot hold up the rest.
  Lane fresh{*this};
  Lane retrying{*this};
  uint32_t members = 0;
  uint64_t landed = 0;  // All that has left the flight.
  Distance distance;
  Time timed_out_at = Time::min();
};

class Scheduler {
 public:
  // An endpoint gets turns only between these two, after which nothing here allocates for it.
  // What `join` returns lasts until `leave`.
  core::Peer& join(Endpoint& endpoint, const Destination::Key& key);
  void leave(Endpoint& endpoint);

  // After anything has happened to it.
  void update(Endpoint& endpoint, const core::Demand& demand, Time now);
  // Whether it may resend without waiting for a turn.
  static bool may_repair(const Endpoint& endpoint);
  // Whether others have taken half of its budget.
  static bool is_contended(const Endpoint& endpoint);
  // Null if nobody may send.
  Endpoint* next();
  bool is_idle() const { return ready_.empty(); }

  // Of all destinations.
  uint64_t in_flight() const;
  size_t destinations() const { return destinations_.size(); }

 private:
  static bool has_room(const Lane& lane, const Endpoint* endpoint);
  static void withdraw(Endpoint& endpoint);
  void offer(Destination& destination);

  std::map<Destination::Key, Destination> destinations_;
  Queue<Lane> ready_;
};

}  // namespace metaroce::engine
