// A copy of the kernel's routing tables and rules, which answers with no system call.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "transport/netdev/interfaces.hpp"

namespace metaroce::netdev {

class Routes {
 public:
  // One next hop of a unicast route.
  struct Hop {
    uint32_t table = 0;
    wire::Prefix destination;
    uint32_t metric = 0;
    int interface = 0;
    std::optional<wire::Address> gateway;

    bool operator==(const Hop&) const = default;
  };

  struct Rule {
    wire::Prefix from;
    wire::Prefix to;
    int interface = 0;  // Only for packets that are told to leave by this one.
    uint32_t table = 0;
    bool skips_default_route = false;

    bool operator==(const Rule&) const = default;
  };

  Routes() = default;
  // `rules` are in the order of their priorities.
  Routes(std::vector<Hop> hops, std::vector<Rule> rules);
  // Throws os::Error.
  static Routes read(std::span<const Interface> interfaces);

  // The next hops of the best route, and of any as good. With an `interface`, of the best route that has a
  // hop on it. Empty: there is no route.
  std::span<const Hop> find(const wire::Address& from, const wire::Address& to, int interface = 0) const;
  // A gateway of the destination's own family, or the destination itself. None: there is neither.
  std::optional<wire::Address> next_hop(const wire::Address& from, const wire::Address& to,
                                        int interface) const;

  bool operator==(const Routes&) const = default;

 private:
  std::span<const Hop> find_in(uint32_t table, const wire::Address& to, int interface) const;

  std::vector<Hop> hops_;  // By table, destination and metric.
  std::vector<Rule> rules_;
  std::vector<unsigned> lengths_;  // Of the destinations' prefixes, longest first.
};

}  // namespace metaroce::netdev
