#include "transport/protection/keying.hpp"

#include <algorithm>

#include "transport/protection/mcrc.hpp"
#include "transport/wire/big_endian.hpp"

namespace metaroce::protection {
namespace {

using wire::load;
using wire::store;

// A control packet (§8.7), with room for an echo's header.
constexpr std::byte control_opcode{0xdf};
constexpr uint16_t echo_type = 0, echo_reply_type = 1, keying_type = 0x8003;
constexpr uint32_t magic = 0x5053506b;  // "PSPk"
constexpr size_t destination_at = 4, source_at = 8, type_at = 12, magic_at = 28, kind_at = 32, pad_at = 33,
                 id_at = 36, data_at = 44;

}  // namespace

std::optional<Keying> Keying::read(wire::Bytes packet) {
  if (packet.size() < data_at || packet[0] != control_opcode || load<uint32_t>(packet, magic_at) != magic)
    return std::nullopt;
  const auto type = load<uint16_t>(packet, type_at);
  const size_t pad = load<uint8_t>(packet, pad_at);
  if ((type > echo_reply_type && type != keying_type) || pad > packet.size() - data_at) return std::nullopt;
  return Keying{static_cast<Kind>(packet[kind_at]),
                load<uint32_t>(packet, destination_at),
                load<uint32_t>(packet, source_at),
                load<uint64_t>(packet, id_at),
                packet.first(packet.size() - pad).subspan(data_at),
                type == echo_reply_type};
}

std::vector<std::byte> Keying::write() const {
  const auto pad = static_cast<uint8_t>(-data.size() % 4);
  std::vector<std::byte> packet(data_at + data.size() + pad + mcrc_size);
  store(packet, pad_at, pad);
  packet[0] = control_opcode;
  store(packet, destination_at, destination_qp);
  store(packet, source_at, source_qp);
  store(packet, type_at, kind == Kind::hello ? echo_type : keying_type);
  store(packet, magic_at, magic);
  packet[kind_at] = static_cast<std::byte>(kind);
  store(packet, id_at, id);
  std::ranges::copy(data, &packet[data_at]);
  seal(packet);
  return packet;
}

}  // namespace metaroce::protection
