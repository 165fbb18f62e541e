// The host's network at one moment. The data path reads it with no system call.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "transport/netdev/interfaces.hpp"
#include "transport/netdev/routes.hpp"

namespace metaroce::netdev {

// The interfaces that a process uses.
struct Choice {
  std::vector<std::string> names;  // Empty: all.
  std::vector<wire::Prefix> planes;
  wire::Framing framing = wire::Framing::udp;
};

struct Snapshot {
  // What `before` had chosen by name stays chosen, whatever it is called now. Throws os::Error.
  static Snapshot take(const Choice& choice = {}, Speeds speeds = Speeds::skip,
                       const Snapshot* before = nullptr);

  const Interface* at(int index) const;
  const Interface* named(std::string_view name) const;
  // An address may be on several interfaces, so `preferred` is tried first.
  const Interface* owner(const wire::Address& local, int preferred) const;

  // Whether it was chosen by name, or is a plane.
  bool is_chosen(int index) const;
  // The interface that a packet must be told to leave by, or 0 where the routes may decide.
  int forced_exit(const wire::Path& path) const;

  bool operator==(const Snapshot&) const = default;

  std::vector<Interface> interfaces;  // In the order of their indexes.
  Routes routes;
  std::optional<std::vector<int>> chosen;  // By name. None: all, also those that are yet to come.
  std::vector<int> planes;
};

}  // namespace metaroce::netdev
