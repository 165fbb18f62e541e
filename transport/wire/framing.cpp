#include "transport/wire/framing.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <cstring>

namespace metaroce::wire {
namespace {

struct Header {
  Mac destination;
  Mac source;
  uint16_t type;
  // ESUN alone.
  uint8_t flags;  // revision 2, flow label valid 1, class of service 3, ECN 2
  std::array<uint8_t, 2> label;
  uint8_t hops;  // TTL 4, user-defined 2, reserved 2
};
static_assert(sizeof(Header) == header_size(Framing::esun));

constexpr uint8_t revision_bits = 0xC0, has_label = 0x20, first_ttl = 7;

}  // namespace

Address gid_of(const Mac& mac) {
  const auto first = static_cast<uint8_t>(mac[0] ^ 2);
  return {{0xfe, 0x80, 0, 0, 0, 0, 0, 0, first, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]}};
}

std::optional<Mac> mac_of(const Address& gid) {
  const auto& b = gid.bytes;
  const Mac mac{static_cast<uint8_t>(b[8] ^ 2), b[9], b[10], b[13], b[14], b[15]};
  if (gid_of(mac) != gid || is_group(mac)) return std::nullopt;
  return mac;
}

bool write_frame_header(Framing framing, const Route& route, std::byte* frame) {
  const auto destination = mac_of(route.path.remote);
  const auto source = mac_of(route.path.local);
  if (!destination || !source) return false;
  // The class of service is the DSCP's top three bits.
  const Header header{
      *destination,
      *source,
      htons(ether_type(framing)),
      static_cast<uint8_t>(has_label | (route.dscp >> 3 & 7) << 2 | static_cast<int>(route.ecn)),
      {static_cast<uint8_t>(route.entropy >> 8), static_cast<uint8_t>(route.entropy)},
      first_ttl << 4};
  std::memcpy(frame, &header, header_size(framing));
  return true;
}

std::optional<Unframed> unframe(Framing framing, std::span<const std::byte> frame) {
  const size_t size = header_size(framing);
  if (frame.size() <= size) return std::nullopt;
  Header header{};
  std::memcpy(&header, frame.data(), size);
  if (ntohs(header.type) != ether_type(framing) || (header.flags & revision_bits) != 0 ||
      is_group(header.source)) {
    return std::nullopt;
  }
  const int label = (header.flags & has_label) != 0 ? header.label[0] << 8 | header.label[1] : 0;
  return Unframed{{.path = {gid_of(header.destination), gid_of(header.source)},
                   .entropy = static_cast<uint16_t>(label),
                   .dscp = static_cast<uint8_t>((header.flags >> 2 & 7) << 3),
                   .ecn = static_cast<Ecn>(header.flags & 3)},
                  frame.subspan(size)};
}

}  // namespace metaroce::wire
