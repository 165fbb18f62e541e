#include "transport/wire/mcrc.hpp"

#include <algorithm>
#include <vector>

#include "tests/support/catch.hpp"
#include "tools/sim/random.hpp"

namespace metaroce::wire::test {
namespace {

std::vector<std::byte> noise(size_t size) {
  sim::Random random(size);
  std::vector<std::byte> bytes(size);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random.next());
  return bytes;
}

uint32_t bit_by_bit(std::span<const std::byte> bytes) {
  uint32_t crc = UINT32_MAX;
  for (const std::byte byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int i = 0; i < 8; ++i) crc = (crc >> 1) ^ ((crc & 1) != 0 ? 0xEDB88320 : 0);
  }
  return ~crc;
}

}  // namespace

TEST_CASE("the mCRC is right at every length and alignment") {
  for (size_t size = 0; size < 9000; size += size < 600 ? 1 : 331) {
    const auto bytes = noise(size + size % 33);
    const auto part = std::span(bytes).last(size);
    REQUIRE(mcrc(part) == bit_by_bit(part));
  }
}

TEST_CASE("filling and sealing in one pass gives the same packet as in two") {
  for (size_t size = 1; size < 9000; size += size < 600 ? 1 : 331) {
    const size_t headers = 32 + size % 6 * 4, padding = size % 4;
    const auto source = noise(size);
    auto packet = noise(headers + size + padding + mcrc_size), expected = packet;
    std::ranges::copy(source, &expected[headers]);
    seal(expected);
    fill_and_seal(packet, std::span(packet).subspan(headers, size), source.data());
    REQUIRE(packet == expected);
    REQUIRE(is_intact(packet));
  }
}

}  // namespace metaroce::wire::test
