#include "transport/nic/grh.hpp"

#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>

#include <bit>
#include <cstring>

#include "transport/wire/ip_frame.hpp"

namespace metaroce::nic {
namespace {

// A reply takes its own from here, so it is the usual first value, not what was left on arrival.
constexpr uint8_t hop_limit = 64;

}  // namespace

Grh make_grh(const wire::Route& received, size_t packet_size) {
  const wire::Path& path = received.path;
  const uint8_t traffic_class = received.dscp << 2 | static_cast<uint8_t>(received.ecn);
  Grh grh{};
  if (path.local.is_v4()) {
    iphdr header{};
    header.version = 4;
    header.ihl = sizeof header / 4;
    header.tos = traffic_class;
    header.tot_len = htons(sizeof header + sizeof(udphdr) + packet_size);
    header.ttl = hop_limit;
    header.protocol = IPPROTO_UDP;
    std::memcpy(&header.saddr, &path.remote.bytes[12], sizeof header.saddr);
    std::memcpy(&header.daddr, &path.local.bytes[12], sizeof header.daddr);
    header.check = wire::checksum(std::as_bytes(std::span(&header, 1)));
    std::memcpy(&grh[grh.size() - sizeof header], &header, sizeof header);
  } else {
    ip6_hdr header{};
    header.ip6_flow = htonl(6U << 28 | uint32_t{traffic_class} << 20);
    header.ip6_plen = htons(sizeof(udphdr) + packet_size);
    header.ip6_nxt = IPPROTO_UDP;
    header.ip6_hlim = hop_limit;
    header.ip6_src = std::bit_cast<in6_addr>(path.remote.bytes);
    header.ip6_dst = std::bit_cast<in6_addr>(path.local.bytes);
    grh = std::bit_cast<Grh>(header);
  }
  return grh;
}

}  // namespace metaroce::nic
