// Where a packet goes: the parts of the outer headers that the transport chooses.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace metaroce::wire {

// An IP address in the form of a GID: IPv4 is ::ffff:a.b.c.d.
struct Address {
  std::array<uint8_t, 16> bytes{};

  static Address from_bytes(const void* sixteen_bytes);
  static Address from_v4(const void* four_bytes);
  static std::optional<Address> parse(std::string_view text);

  bool is_v4() const;
  bool is_unspecified() const { return *this == Address{}; }
  bool is_link_local_v6() const { return bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80; }
  std::string to_string() const;

  auto operator<=>(const Address&) const = default;
};

struct Prefix {
  Address network;
  unsigned bits = 0;  // Of all 128, so an IPv4 /24 has 120.

  static std::optional<Prefix> parse(std::string_view text);

  bool contains(const Address& address) const { return with_host_of(address) == address; }
  // The address in this prefix that has the host part of `address`.
  Address with_host_of(const Address& address) const;
  std::string to_string() const;

  bool operator==(const Prefix&) const = default;
};

// A local port and the remote port that it reaches: one plane of a QP (§7.5).
struct Path {
  Address local;
  Address remote;
  int interface = 0;  // The index of the interface that has `local`.

  bool operator==(const Path&) const = default;
};

enum class Ecn : uint8_t { not_capable, ect1, ect0, congestion };

struct Route {
  Path path;
  // In a received packet, its UDP source port. In one to send, a value that the link maps to a
  // source port, so that neighbouring values take different ports (§7.1).
  uint16_t entropy = 0;
  uint8_t dscp = 0;
  Ecn ecn = Ecn::ect0;
  uint16_t flow_label = 0;  // The low 16 bits of IPv6's, in a packet received at MRC's port.
  // Not 0: the UDP header says this, which is more than there is. So it is with a trimmed packet and its
  // NACK.
  uint16_t udp_length = 0;

  bool operator==(const Route&) const = default;
};

}  // namespace metaroce::wire
