// The host's network interfaces, from libnl.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "transport/wire/address.hpp"

namespace metaroce::link {

struct Interface {
  std::string name;
  int index = 0;
  bool up = false;       // By the administrator's choice.
  bool carrier = false;  // Up, and able to pass packets.
  bool loopback = false;
  uint32_t mtu = 0;
  uint32_t speed_mbps = 0;  // 0 for a virtual link, whose nominal speed means nothing.
  std::array<uint8_t, 6> mac{};
  // Those that can carry traffic now: IPv4 first, then IPv6, link-local ones last.
  std::vector<wire::Address> addresses;

  bool operator==(const Interface&) const = default;
};

// Throws link::Error.
std::vector<Interface> list_interfaces();

// Tells when an interface or an address changes. Its constructor throws link::Error.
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

}  // namespace metaroce::link
