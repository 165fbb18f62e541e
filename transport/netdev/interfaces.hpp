// The host's network interfaces, from libnl.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "transport/wire/framing.hpp"

namespace metaroce::netdev {

struct Interface {
  // Whether it has an address that is good beyond its own link.
  bool is_routable() const;
  // Whether it is an Ethernet that leads to other hosts, and no tunnel or stand-in.
  bool is_rail() const { return ethernet && kind != "dummy" && !internal && is_routable(); }

  std::string name;
  int index = 0;
  bool up = false;       // By the administrator's choice.
  bool carrier = false;  // Up, and able to pass packets.
  bool loopback = false;
  uint32_t mtu = 0;
  uint32_t speed_mbps = 0;  // 0 for a virtual link, whose nominal speed means nothing.
  wire::Mac mac{};
  bool ethernet = false;
  wire::Framing framing = wire::Framing::udp;
  std::string kind;       // Such as "bond" or "veth". Empty for a NIC.
  int master = 0;         // The bond or bridge that it is a port of.
  int parent = 0;         // What a VLAN or its like is on.
  bool internal = false;  // It leads only to this host's own containers or virtual machines.
  // Those that can carry traffic now: IPv4 first, then IPv6, link-local ones last. Without IP, its one GID.
  std::vector<wire::Address> addresses;

  bool operator==(const Interface&) const = default;
};

// A NIC's firmware may take milliseconds to tell its speed.
enum class Speeds { ask, skip };

// In the order of their indexes. Throws os::Error.
std::vector<Interface> list_interfaces(Speeds speeds = Speeds::ask,
                                       wire::Framing framing = wire::Framing::udp);

// The NICs that carry its packets: itself, or those beneath a bond, a VLAN or a bridge.
std::vector<const Interface*> nics_of(const Interface& interface, std::span<const Interface> all);

// The index of the interface that the default route takes, IPv4's before IPv6's, or 0. Throws os::Error.
int default_route_interface();

// The local address that the routing table gives packets for `destination`. None: it has no route.
// A link-local destination needs its `interface`.
std::optional<wire::Address> source_for(const wire::Address& destination, int interface = 0);

// Tells when an interface or an address changes. Its constructor throws os::Error.
class InterfaceWatch {
 public:
  enum class Routes { no, too };

  explicit InterfaceWatch(Routes routes = Routes::no);
  ~InterfaceWatch();

  // Readable when something may have changed.
  int descriptor() const;
  // Whether anything has happened since the last call. It never blocks.
  bool changed();

 private:
  struct Socket;
  std::unique_ptr<Socket> socket_;
};

}  // namespace metaroce::netdev
