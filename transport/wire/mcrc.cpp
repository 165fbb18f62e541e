#include "transport/wire/mcrc.hpp"

#include <endian.h>
#include <isa-l/crc.h>

#include <cstring>

namespace metaroce::wire {

uint32_t mcrc(std::span<const std::byte> bytes) {
  return crc32_gzip_refl(0, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

void seal(std::span<std::byte> packet) {
  // Least significant byte first, as Ethernet sends its own.
  const uint32_t value = htole32(mcrc(packet.first(packet.size() - mcrc_size)));
  std::memcpy(packet.last(mcrc_size).data(), &value, mcrc_size);
}

bool is_intact(std::span<const std::byte> packet) {
  // The CRC of any bytes followed by their own CRC.
  constexpr uint32_t residue = 0x2144DF1C;
  return packet.size() >= mcrc_size && mcrc(packet) == residue;
}

}  // namespace metaroce::wire
