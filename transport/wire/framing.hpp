// The frames that carry a packet without IP: plain Ethernet, and ESUN (§4.1).
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "transport/wire/address.hpp"
#include "transport/wire/bytes.hpp"

namespace metaroce::wire {

enum class Framing : uint8_t { udp, ethernet, esun };

// Plain Ethernet leaves it to the frame's own CRC, which no switch changes.
constexpr bool has_mcrc(Framing framing) { return framing != Framing::ethernet; }

using Mac = std::array<uint8_t, 6>;
constexpr bool is_group(const Mac& mac) { return (mac[0] & 1) != 0; }

// Without IP, a port's GID is the link-local address that EUI-64 makes of its MAC address.
Address gid_of(const Mac& mac);
std::optional<Mac> mac_of(const Address& gid);

constexpr size_t ethernet_header_size = 14;
// The shortest frame, without its own CRC.
constexpr size_t min_frame_size = 60;

// The rest is for the framings without IP. The specification names no EtherTypes; these are the reference's.
constexpr uint16_t ether_type(Framing framing) { return framing == Framing::esun ? 0xFC0E : 0x88B6; }
constexpr size_t header_size(Framing framing) {
  return ethernet_header_size + (framing == Framing::esun ? 4 : 0);
}

// Writes all that goes before the packet. False: an end of the route has no MAC address.
bool write_frame_header(Framing framing, const Route& route, std::byte* frame);

// A shorter packet is padded to this, which leaves out the mCRC. The ESUN header leaves room for 38 bytes,
// but padding makes whole words (§8).
constexpr size_t least_packet(Framing framing) {
  return framing == Framing::udp ? 0 : framing == Framing::esun ? 40 : min_frame_size - ethernet_header_size;
}

struct Unframed {
  Route route;  // As the receiver sees it, but without an interface.
  std::span<const std::byte> packet;
};

// None: the frame is of another kind or revision, is too short, or claims to come from a group address.
std::optional<Unframed> unframe(Framing framing, std::span<const std::byte> frame);

}  // namespace metaroce::wire
