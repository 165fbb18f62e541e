#include "transport/wire/ip_frame.hpp"

#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>

#include <algorithm>
#include <bit>
#include <cstring>

namespace metaroce::wire {
namespace {

struct EthernetHeader {
  Mac destination;
  Mac source;
  uint16_t type;
};

template <class T>
Bytes bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

// Both move `bytes` on.
template <class T>
void put(std::span<std::byte>& bytes, const T& value) {
  std::memcpy(bytes.data(), &value, sizeof value);
  bytes = bytes.subspan(sizeof value);
}

template <class T>
bool take(Bytes& bytes, T& value) {
  if (bytes.size() < sizeof value) return false;
  std::memcpy(&value, bytes.data(), sizeof value);
  bytes = bytes.subspan(sizeof value);
  return true;
}

Bytes on_the_wire(const Address& address) { return bytes_of(address).last(address.is_v4() ? 4 : 16); }

// Each returns the length that the header gives its payload.
std::optional<size_t> read_v4(Bytes& rest, IpPacket& packet) {
  const Bytes whole = rest;
  iphdr ip;
  if (!take(rest, ip) || ip.version != IPVERSION) return std::nullopt;
  const size_t size = ip.ihl * 4;
  if (size < sizeof ip || size > whole.size() || size > ntohs(ip.tot_len)) return std::nullopt;
  if (checksum(whole.first(size)) != 0xffff || (ntohs(ip.frag_off) & IP_OFFMASK) != 0) return std::nullopt;
  rest = whole.subspan(size);
  packet.header.source = Address::from_v4(&ip.saddr);
  packet.header.destination = Address::from_v4(&ip.daddr);
  packet.header.protocol = ip.protocol;
  packet.header.traffic_class = ip.tos;
  packet.header.hop_limit = ip.ttl;
  packet.is_whole = (ntohs(ip.frag_off) & IP_MF) == 0;
  return ntohs(ip.tot_len) - size;
}

std::optional<size_t> read_v6(Bytes& rest, IpPacket& packet) {
  ip6_hdr ip;
  if (!take(rest, ip) || ntohl(ip.ip6_flow) >> 28 != 6) return std::nullopt;
  packet.header.source = Address::from_bytes(&ip.ip6_src);
  packet.header.destination = Address::from_bytes(&ip.ip6_dst);
  if (packet.header.source.is_v4() || packet.header.destination.is_v4()) return std::nullopt;
  packet.header.protocol = ip.ip6_nxt;
  packet.header.traffic_class = ntohl(ip.ip6_flow) >> 20;
  packet.header.hop_limit = ip.ip6_hlim;
  packet.header.flow_label = ntohl(ip.ip6_flow);
  return ntohs(ip.ip6_plen);
}

}  // namespace

uint16_t checksum(Bytes bytes, uint64_t sum) {
  for (uint32_t word = 0; take(bytes, word);) sum += word;
  std::array<std::byte, 4> last{};
  std::ranges::copy(bytes, last.begin());
  // The remainder is the sum with its carries brought round, in either byte order.
  return 0xffff - (sum + std::bit_cast<uint32_t>(last)) % 0xffff;
}

uint16_t IpHeader::pseudo_sum(size_t payload_size) const {
  const uint16_t first = ~checksum(on_the_wire(source), htons(protocol) + htons(payload_size));
  return ~checksum(on_the_wire(destination), first);
}

std::span<std::byte> write_ip_header(std::span<std::byte> frame, const IpHeader& header, bool with_checksum) {
  const bool is_v4 = header.destination.is_v4();
  put(frame, EthernetHeader{header.destination_mac, header.source_mac,
                            htons(is_v4 ? ETHERTYPE_IP : ETHERTYPE_IPV6)});
  if (is_v4) {
    iphdr ip{};
    ip.version = IPVERSION;
    ip.ihl = sizeof ip / 4;
    ip.tos = header.traffic_class;
    ip.tot_len = htons(frame.size());
    ip.frag_off = htons(IP_DF);
    ip.ttl = header.hop_limit;
    ip.protocol = header.protocol;
    std::memcpy(&ip.saddr, &header.source.bytes[12], sizeof ip.saddr);
    std::memcpy(&ip.daddr, &header.destination.bytes[12], sizeof ip.daddr);
    if (with_checksum) ip.check = checksum(bytes_of(ip));
    put(frame, ip);
  } else {
    ip6_hdr ip{};
    ip.ip6_flow = htonl(6U << 28 | header.traffic_class << 20 | header.flow_label);
    ip.ip6_plen = htons(frame.size() - sizeof ip);
    ip.ip6_nxt = header.protocol;
    ip.ip6_hlim = header.hop_limit;
    std::memcpy(&ip.ip6_src, header.source.bytes.data(), sizeof ip.ip6_src);
    std::memcpy(&ip.ip6_dst, header.destination.bytes.data(), sizeof ip.ip6_dst);
    put(frame, ip);
  }
  return frame;
}

std::optional<IpPacket> read_ip_header(Bytes frame) {
  EthernetHeader ethernet{};
  if (!take(frame, ethernet)) return std::nullopt;
  IpPacket packet{{.source_mac = ethernet.source, .destination_mac = ethernet.destination}};
  const auto size = ethernet.type == htons(ETHERTYPE_IP)     ? read_v4(frame, packet)
                    : ethernet.type == htons(ETHERTYPE_IPV6) ? read_v6(frame, packet)
                                                             : std::nullopt;
  if (!size) return std::nullopt;
  packet.is_whole &= *size <= frame.size();
  packet.payload = frame.first(std::min(*size, frame.size()));
  return packet;
}

void write_udp_headers(std::span<std::byte> frame, const Route& route, uint16_t port, Checksums checksums,
                       const Mac& source, const Mac& destination) {
  const auto traffic_class = static_cast<uint8_t>(route.dscp << 2 | static_cast<int>(route.ecn));
  IpHeader ip{source, destination, route.path.local, route.path.remote, IPPROTO_UDP, traffic_class};
  ip.flow_label = route.flow_label;
  auto datagram = write_ip_header(frame, ip, checksums != Checksums::offloaded);
  udphdr udp{};
  udp.source = htons(route.entropy);
  udp.dest = htons(port);
  udp.len = htons(route.udp_length != 0 ? route.udp_length : datagram.size());
  if (checksums != Checksums::ip) udp.check = ip.pseudo_sum(datagram.size());
  if (checksums == Checksums::both) {
    udp.check = checksum(datagram.subspan(sizeof udp), static_cast<uint16_t>(~checksum(bytes_of(udp))));
  }
  put(datagram, udp);
}

std::optional<uint16_t> udp_port_of(const IpPacket& packet) {
  Bytes rest = packet.payload;
  udphdr udp;
  if (packet.header.protocol != IPPROTO_UDP || !take(rest, udp)) return std::nullopt;
  return ntohs(udp.dest);
}

std::optional<Unframed> read_udp_header(const IpPacket& packet) {
  Bytes rest = packet.payload;
  udphdr udp;
  if (!packet.is_whole || !take(rest, udp) || ntohs(udp.len) != packet.payload.size() || rest.empty()) {
    return std::nullopt;
  }
  const IpHeader& ip = packet.header;
  return Unframed{{.path = {ip.destination, ip.source},
                   .entropy = ntohs(udp.source),
                   .dscp = static_cast<uint8_t>(ip.traffic_class >> 2),
                   .ecn = static_cast<Ecn>(ip.traffic_class & 3)},
                  rest};
}

}  // namespace metaroce::wire
