#include "transport/protection/icrc.hpp"

#include <endian.h>

#include <algorithm>

#include "transport/protection/mcrc.hpp"
#include "transport/wire/big_endian.hpp"

namespace metaroce::protection {
namespace {

constexpr size_t icrc_size = 4, bth_size = 12, udp_size = 8, v4_size = 20, v6_size = 40;
constexpr size_t lead_size = 8;  // In place of InfiniBand's local route header.
constexpr size_t v4_id_offset = 4;
constexpr uint8_t udp = 17;

// The CRC of all up to the end of the BTH, with ones in the fields that may change on the way.
uint32_t crc_to_bth(const wire::Address& from, const wire::Address& to, uint16_t from_port, uint16_t to_port,
                    uint16_t id, wire::Bytes packet, uint16_t claimed_length) {
  std::array<std::byte, lead_size + v6_size + udp_size + bth_size> bytes;
  bytes.fill(std::byte{0xFF});
  const auto ip = std::span(bytes).subspan(lead_size);
  const auto udp_length = static_cast<uint16_t>(udp_size + packet.size() + icrc_size);
  if (to.is_v4()) {
    constexpr uint16_t dont_fragment = 0x4000;
    ip[0] = std::byte{0x45};
    wire::store<uint16_t>(ip, 2, v4_size + udp_length);
    wire::store(ip, v4_id_offset, id);
    wire::store(ip, 6, dont_fragment);
    wire::store(ip, 9, udp);
    std::memcpy(&ip[12], &from.bytes[12], 4);
    std::memcpy(&ip[16], &to.bytes[12], 4);
  } else {
    ip[0] = std::byte{0x6F};
    wire::store(ip, 4, udp_length);
    wire::store(ip, 6, udp);
    std::memcpy(&ip[8], from.bytes.data(), 16);
    std::memcpy(&ip[24], to.bytes.data(), 16);
  }
  const size_t ip_size = to.is_v4() ? v4_size : v6_size;
  const auto datagram = ip.subspan(ip_size);
  wire::store(datagram, 0, from_port);
  wire::store(datagram, 2, to_port);
  wire::store(datagram, 4, claimed_length != 0 ? claimed_length : udp_length);
  std::memcpy(&datagram[udp_size], packet.data(), bth_size);
  datagram[udp_size + 4] = std::byte{0xFF};
  return mcrc(std::span(bytes).first(lead_size + ip_size + udp_size + bth_size));
}

// What follows the BTH, with the room for the iCRC.
std::span<std::byte> rest_of(std::span<std::byte> packet) {
  return {packet.data() + bth_size, packet.size() - bth_size + icrc_size};
}

// Polynomials modulo the CRC's, with the constant term in the top bit.
constexpr uint32_t polynomial = 0xEDB88320, one = 1U << 31, inverse_of_x = polynomial << 1 | 1;

uint32_t multiply(uint32_t a, uint32_t b) {
  uint32_t product = 0;
  for (uint32_t term = one; term != 0; term >>= 1) {
    product ^= (a & term) != 0 ? b : 0;
    b = b >> 1 ^ ((b & 1) != 0 ? polynomial : 0);
  }
  return product;
}

uint32_t power(uint32_t base, size_t exponent) {
  uint32_t result = one;
  for (; exponent != 0; exponent >>= 1, base = multiply(base, base)) {
    if ((exponent & 1) != 0) result = multiply(result, base);
  }
  return result;
}

}  // namespace

Seal Icrc::seal() { return {this, icrc_size}; }

link::Buffer Icrc::take(const link::Destination& to, size_t stride) {
  const link::Buffer buffer = link_.take(to, stride);
  route_ = to.route;
  route_.entropy = link_.source_port(to.route);
  start_ = buffer.bytes.data();
  stride_ = stride;
  return buffer;
}

uint32_t Icrc::crc_of_headers(wire::Bytes packet) const {
  const size_t id = options_.counts_ids ? (packet.data() - start_) / stride_ : 0;
  return crc_to_bth(route_.path.local, route_.path.remote, route_.entropy, options_.udp_port, id, packet,
                    route_.udp_length);
}

void Icrc::seal(std::span<std::byte> packet) { protection::seal(rest_of(packet), crc_of_headers(packet)); }

void Icrc::fill_and_seal(std::span<std::byte> packet, std::span<std::byte> payload, const std::byte* from) {
  protection::fill_and_seal(rest_of(packet), payload, from, crc_of_headers(packet));
}

// A CRC is linear. Two that differ only for the ID differ by those 16 bits, times x for each bit from there
// on.
bool Icrc::is_from_other_id(uint32_t difference, size_t sealed_size) {
  if (sealed_size != rewind_size_) {
    rewind_size_ = sealed_size;
    rewind_ = power(inverse_of_x, 8 * (v4_size - v4_id_offset + udp_size + sealed_size - icrc_size));
  }
  return multiply(difference, rewind_) <= UINT16_MAX;
}

std::span<const wire::Bytes> Icrc::open(const link::Batch& batch, core::Counters& counters) {
  const wire::Path& path = batch.route.path;
  const bool is_trimmed = std::ranges::count(options_.trimmed_dscps, batch.route.dscp) != 0;
  size_t count = 0;
  batch.for_each([&](wire::Bytes sealed) {
    if (is_trimmed) {
      opened_[count++] = sealed;
      return;
    }
    if (sealed.size() < bth_size + icrc_size) {
      ++counters.drop_truncated;
      return;
    }
    const wire::Bytes packet = sealed.first(sealed.size() - icrc_size);
    const uint32_t headers = crc_to_bth(path.remote, path.local, batch.route.entropy, options_.udp_port,
                                        count, packet, batch.route.udp_length);
    uint32_t given = 0;
    std::memcpy(&given, &sealed[packet.size()], icrc_size);
    const uint32_t difference = le32toh(given) ^ mcrc(packet.subspan(bth_size), headers);
    if (difference == 0 || (path.local.is_v4() && is_from_other_id(difference, sealed.size()))) {
      opened_[count++] = packet;
    } else {
      ++counters.drop_bad_icrc;
    }
  });
  return std::span(opened_).first(count);
}

}  // namespace metaroce::protection
