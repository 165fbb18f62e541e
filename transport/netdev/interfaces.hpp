// The host's network interfaces, from libnl.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "transport/wire/framing.hpp"

namespace metaroce::netdev {

struct Interface {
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
  // Those that can carry traffic now: IPv4 first, then IPv6, link-local ones last. Without IP, its one GID.
  std::vector<wire::Address> addresses;

  bool operator==(const Interface&) const = default;
};

// A NIC's firmware may take milliseconds to tell its speed.
enum class Speeds { ask, skip };

// In the order of their indexes. Throws os::Error.
std::vector<Interface> list_interfaces(Speeds speeds = Speeds::ask,
                                       wire::Framing framing = wire::Framing::udp);

// The index of the interface that the default route takes, IPv4's before IPv6's, or 0. Throws os::Error.
int default_route_interface();

// The local address that the routing table gives packets for `destination`. None: it has no route.
// A link-local destination needs its `interface`.
std::optional<wire::Address> source_for(const wire::Address& destination, int interface = 0);

// Tells when an interface or an address changes. Its constructor throws os::Error.
class InterfaceWatch {
 public:
  InterfaceWatch();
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
