// Whose turn it is to send (§7.2).
//
// Every QP has a window of a few packets at least, and thousands of those together would overrun the
// one socket that they all send to. So the QPs for one remote process also share a budget of bytes in
// flight, and queue for it. It never holds back a QP that is alone.
#pragma once

#include <map>
#include <utility>

#include "transport/core/ring.hpp"
#include "transport/nic/endpoint.hpp"

namespace metaroce::nic {

struct Destination {
  using Key = std::pair<wire::Address, unsigned>;  // A host, and a slot there.

  Key key;
  core::Ring<Endpoint*> queue;
  uint64_t in_flight = 0;
  uint64_t landed = 0;  // All the bytes that have left `in_flight`.
  uint32_t members = 0;
  Duration least_round_trip = Duration::max();
  bool is_listed = false;
};

class Scheduler {
 public:
  // An endpoint gets turns only between these two, after which nothing here allocates for it.
  void join(Endpoint& endpoint, const Destination::Key& key);
  void leave(Endpoint& endpoint);

  // After anything has happened to it.
  void update(Endpoint& endpoint);
  // Null if nobody may send.
  Endpoint* next();
  bool is_idle() const { return listed_.empty(); }

 private:
  void list(Destination& destination);

  std::map<Destination::Key, Destination> destinations_;
  core::Ring<Destination*> listed_;
};

}  // namespace metaroce::nic
