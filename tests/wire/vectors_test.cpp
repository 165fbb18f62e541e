// Byte strings from the tests of Meta's libsoftmetaroce (Apache-2.0): test/IcrcTest.cpp at
// github.com/BrettBass/metaroce, commit 7cba3a54, and test/CodecTest.cpp at
// github.com/facebookincubator/metaroce, commit 2aeed568. The values of the packets' fields are model-decoded
// from the specification's layout.

#include "tests/support/catch.hpp"
#include "tests/wire/hex.hpp"
#include "transport/metaroce/wire/codec.hpp"
#include "transport/protection/mcrc.hpp"

namespace metaroce::wire::test {
namespace {

std::vector<std::byte> with_mcrc(std::vector<std::byte> packet) {
  packet.resize(packet.size() + protection::mcrc_size);
  protection::seal(packet);
  return packet;
}

Bytes without_mcrc(Bytes sealed) {
  REQUIRE(protection::is_intact(sealed));
  return sealed.first(sealed.size() - protection::mcrc_size);
}

}  // namespace

TEST_CASE("a captured ack of Meta's is ours, byte for byte") {
  const auto captured = from_hex("d1000004000000a0000000a000000003000300000005000000000000693b77e546818868");
  const Base base{Opcode::ack, 4, 160, 160};
  const Ack ack{.cumulative{3}, .max{3}, .cdmsn{5}, .timestamp = 1765504997};
  Packet packet;
  REQUIRE(parse(without_mcrc(captured), packet) == Drop::none);
  CHECK(packet.base == base);
  CHECK(std::get<Ack>(packet.body) == ack);
  std::vector<std::byte> ours(packet_size(ack));
  write(ours, base, ack);
  CHECK(with_mcrc(ours) == captured);
}

TEST_CASE("a captured send of Meta's is ours, byte for byte") {
  const auto captured = from_hex("c00000007e5b5be561189fd1000000006b800000000000000000d40000000000" +
                                 std::string(1024, '0') + "2909b1e1");
  std::vector<std::byte> ours(packet_size(Opcode::send, 512));
  write_headers(ours, {Opcode::send, 0, 2119916517, 1629003729},
                {{.tag = 107, .ack_request = true, .rate_hint = 54272}}, 512);
  CHECK(with_mcrc(ours) == captured);
}

TEST_CASE("Meta's unpadded packet of version 1 has a good mCRC and is dropped") {
  const auto bytes = from_hex("c00010000000000000000000000000000080000000000000000000006072804b00e2c860cb");
  CHECK(protection::mcrc(Bytes(bytes).first(33)) == 0xCB60C8E2);
  Packet packet;
  CHECK(parse(without_mcrc(bytes), packet) == Drop::bad_version);
}

TEST_CASE("Meta's echo header with reserved bits set is read") {
  const auto bytes = from_hex("df000000 00000000 00000000 00000000 00000000 03000040beef00ff");
  Packet packet;
  REQUIRE(parse(bytes, packet) == Drop::none);
  CHECK(std::get<Control>(packet.body).echo == Echo{.tag = 3, .flows = 64, .active_ports = 255});
}

}  // namespace metaroce::wire::test
