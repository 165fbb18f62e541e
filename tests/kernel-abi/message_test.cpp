#include "kernel-abi/cm/message.hpp"

#include <set>
#include <string>

#include "tests/support/catch.hpp"

using namespace metaroce;
using namespace metaroce::cm;

namespace {

wire::Address address(const std::string& text) { return *wire::Address::parse(text); }

const Message request{
    .type = Type::request,
    .from = 0x0102030405060708,
    .to = 0x1112131415161718,
    .space = Space::ib,
    .datagram = 0,
    .reason = Reason::program,
    .source = {address("10.0.0.1"), 0x8001},
    .destination = {address("fd00::2"), 7471},
    .offer = {0xa1a2a3, 0xb0b1b2b3, 0xc1c2c3, 0xd0d1d2d3, 0xe0e1e2e3, 5, 0x60, 16, 8, 7, 6, 1, 2},
    .private_data = {'h', 'i'}};

}  // namespace

TEST_CASE("a message has the documented layout") {
  std::string text;
  for (const std::byte byte : encode(request)) {
    for (const int shift : {4, 0}) text += "0123456789abcdef"[static_cast<int>(byte) >> shift & 15];
  }
  CHECK(text ==
        "4d434d01"
        "0102001c"
        "0102030405060708"
        "1112131415161718"
        "00000000000000000000ffff0a000001"
        "fd000000000000000000000000000002"
        "80011d2f"
        "00a1a2a3b0b1b2b300c1c2c3d0d1d2d3e0e1e2e3"
        "0560100807060102"
        "6869");
  CHECK(decode(encode(request)) == request);
}

TEST_CASE("what is not a message is refused") {
  std::vector<std::byte> bytes = encode(request);
  for (size_t size = 0; size < header_size; ++size) CHECK(!decode(std::span(bytes).first(size)));
  for (const auto& [offset, value] : {std::pair{0, 0}, {3, 2}, {4, 0}, {4, 10}, {5, 4}}) {
    auto changed = bytes;
    changed[offset] = static_cast<std::byte>(value);
    CHECK(!decode(changed));
  }
  bytes.resize(header_size + 56);
  CHECK(decode(bytes));
  bytes.emplace_back();
  CHECK(!decode(bytes));
}

TEST_CASE("listeners on one port of a host's several addresses have different services") {
  std::set<uint32_t> services{
      service_of(Space::tcp, {address("0.0.0.0"), 7}), service_of(Space::tcp, {address("::"), 7}),
      service_of(Space::udp, {address("0.0.0.0"), 7}), service_of(Space::tcp, {address("0.0.0.0"), 8})};
  for (int plane = 0; plane < 256; ++plane) {
    services.insert(service_of(Space::tcp, {address("10." + std::to_string(plane) + ".0.1"), 7}));
  }
  CHECK(services.size() == 260);
  CHECK(*services.begin() == 0x80000007);
}
