#pragma once

#include <chrono>
#include <vector>

#include "transport/wire/address.hpp"

namespace metaroce::netdev {

// What the link has to know of the host's own addresses. It reads them again, at most once a second,
// when a question shows that they may have changed.
class HostAddresses {
 public:
  // The interface that has `local`. A packet for it may well arrive by another.
  int owner(const wire::Address& local, int arrival);
  // The interface that a packet must be told to leave by, or 0. Naming one would defeat routes with
  // several next hops and local delivery, so it is done only where the routes cannot decide.
  int forced_exit(const wire::Path& path);

 private:
  struct Entry {
    wire::Prefix subnet;  // With the address itself as its `network`.
    int interface = 0;
    bool shared = false;  // Another interface is in the same subnet.
  };

  const Entry* find(const wire::Address& address, int preferred) const;
  const Entry* find_current(const wire::Address& address, int expected);
  void read();

  std::vector<Entry> entries_;
  std::chrono::steady_clock::time_point next_read_;
};

}  // namespace metaroce::netdev
