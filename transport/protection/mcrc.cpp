#include "transport/protection/mcrc.hpp"

#include <endian.h>
#include <isa-l/crc.h>

#include <cstring>

#include "transport/protection/crc_folding.hpp"

namespace metaroce::protection {
namespace {

// Goes on from `crc`, that of the bytes before.
uint32_t extend(uint32_t crc, std::span<const std::byte> bytes) {
  if (bytes.empty()) return crc;
  return crc32_gzip_refl(crc, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

uint32_t crc_of(const folding::Remainder& remainder) { return extend(UINT32_MAX, remainder); }

size_t foldable(size_t size) { return size < 2 * folding::least_size ? 0 : size - size % 16; }

// Least significant byte first, as Ethernet sends its own.
void put(std::span<std::byte> packet, uint32_t crc) {
  const uint32_t value = htole32(crc);
  std::memcpy(packet.last(mcrc_size).data(), &value, mcrc_size);
}

std::span<const std::byte> covered(std::span<const std::byte> packet) {
  return packet.first(packet.size() - mcrc_size);
}

}  // namespace

uint32_t mcrc(std::span<const std::byte> bytes, uint32_t before) {
  if constexpr (folding::is_built) {
    if (const size_t size = foldable(bytes.size()); size != 0 && folding::is_widest()) {
      return extend(crc_of(folding::fold(before, bytes.data(), size)), bytes.subspan(size));
    }
  }
  return extend(before, bytes);
}

void seal(std::span<std::byte> packet, uint32_t before) { put(packet, mcrc(covered(packet), before)); }

void fill_and_seal(std::span<std::byte> packet, std::span<std::byte> payload, const std::byte* source,
                   uint32_t before) {
  if constexpr (folding::is_built) {
    if (const size_t size = foldable(payload.size()); size != 0 && folding::is_supported()) {
      const size_t start = payload.data() - packet.data();
      const auto remainder =
          folding::fold_and_copy(extend(before, packet.first(start)), source, size, payload.data());
      if (size != payload.size()) std::memcpy(&payload[size], source + size, payload.size() - size);
      return put(packet, extend(crc_of(remainder), covered(packet).subspan(start + size)));
    }
  }
  std::memcpy(payload.data(), source, payload.size());
  seal(packet, before);
}

bool is_intact(std::span<const std::byte> packet) {
  if (packet.size() < mcrc_size) return false;
  uint32_t value = 0;
  std::memcpy(&value, packet.last(mcrc_size).data(), mcrc_size);
  return le32toh(value) == mcrc(covered(packet));
}

}  // namespace metaroce::protection
