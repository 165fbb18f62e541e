// Ethernet, IP and UDP headers, for where no kernel writes them: the DPDK link, and captures.
#pragma once

#include "transport/wire/framing.hpp"

namespace metaroce::wire {

constexpr size_t udp_header_size = 8;
inline size_t ip_header_size(const Address& address) { return address.is_v4() ? 20 : 40; }
// All that goes before a packet for `address`.
inline size_t udp_headers_size(const Address& address) {
  return ethernet_header_size + ip_header_size(address) + udp_header_size;
}

// The Internet checksum of `bytes` and of what is already in `sum`, in network order. It is never 0.
uint16_t checksum(std::span<const std::byte> bytes, uint64_t sum = 0);

// An IP packet without options or fragments.
struct IpHeader {
  Mac source_mac{};
  Mac destination_mac{};
  Address source;
  Address destination;
  uint8_t protocol = 0;
  uint8_t traffic_class = 0;
  uint8_t hop_limit = 64;
  uint16_t flow_label = 0;  // As in Route.

  // The part of a UDP or ICMPv6 checksum that covers this header.
  uint16_t pseudo_sum(size_t payload_size) const;
};

// Fills in the Ethernet and IP headers of a frame that ends with its payload, and returns that payload.
std::span<std::byte> write_ip_header(std::span<std::byte> frame, const IpHeader& header,
                                     bool with_checksum = true);

struct IpPacket {
  IpHeader header;
  std::span<const std::byte> payload;
  bool is_whole = true;  // Neither a first fragment nor cut short.
};

// None: the frame has no sound IP header, or is a later fragment.
std::optional<IpPacket> read_ip_header(std::span<const std::byte> frame);

enum class Checksums : uint8_t {
  both,
  ip,         // UDP's is 0, which §4.1 allows.
  offloaded,  // As a NIC wants them: IP's is 0, and UDP's covers the pseudo-header.
};

// Fills in all the headers of a frame that ends with its packet. The route's entropy is the source port.
void write_udp_headers(std::span<std::byte> frame, const Route& route, uint16_t port, Checksums checksums,
                       const Mac& source = {}, const Mac& destination = {});

// The destination port, if it is UDP.
std::optional<uint16_t> udp_port_of(const IpPacket& packet);
// None: its length is wrong. The checksum is left to the mCRC.
std::optional<Unframed> read_udp_header(const IpPacket& packet);

}  // namespace metaroce::wire
