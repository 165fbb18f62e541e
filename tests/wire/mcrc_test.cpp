#include "transport/protection/mcrc.hpp"

#include <algorithm>
#include <vector>

#include "tests/support/catch.hpp"
#include "tools/sim/random.hpp"
#include "transport/protection/plain.hpp"

namespace metaroce::protection::test {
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

TEST_CASE("a packet with any bit wrong, or too short for a header, is dropped and counted") {
  auto good = noise(36);
  seal(good);
  Plain protection;
  core::Counters counters;
  const auto opens = [&](wire::Bytes bytes) {
    return protection.open({.bytes = bytes, .stride = 36}, counters).size();
  };
  CHECK(opens(good) == 1);
  for (size_t bit = 0; bit < 8 * good.size(); ++bit) {
    auto batch = good;
    batch[bit / 8] ^= std::byte{1} << bit % 8;
    batch.insert(batch.end(), good.begin(), good.end());
    CHECK(opens(batch) == 1);
  }
  CHECK(opens(noise(15)) == 0);
  CHECK(counters.drop_bad_mcrc == 8 * good.size());
  CHECK(counters.drop_truncated == 1);
}

}  // namespace metaroce::protection::test
