#include "transport/wire/address.hpp"

#include "tests/support/catch.hpp"
#include "tests/wire/hex.hpp"

namespace metaroce::wire::test {

namespace {

Address address(const char* text) { return Address::parse(text).value(); }
Prefix prefix(const char* text) { return Prefix::parse(text).value(); }

}  // namespace

TEST_CASE("an address is a GID, and prints as it was written") {
  CHECK(address("10.1.2.3") == Address::from_bytes(from_hex("00000000 00000000 0000FFFF 0A010203").data()));
  CHECK(address("10.1.2.3").is_v4());
  CHECK_FALSE(address("fd00::1").is_v4());
  CHECK(address("fe80::1").is_link_local_v6());
  CHECK(address("::").is_unspecified());
  for (const char* text : {"10.1.2.3", "fd00:1::5"}) CHECK(address(text).to_string() == text);
  for (const char* text : {"", "10.1.2", "10.1.2.256", "fd00:::1", "host"}) CHECK_FALSE(Address::parse(text));
}

TEST_CASE("a prefix holds its addresses, and moves a host into itself") {
  CHECK(prefix("10.1.16.0/20").contains(address("10.1.31.255")));
  CHECK_FALSE(prefix("10.1.16.0/20").contains(address("10.1.32.0")));
  CHECK_FALSE(prefix("0.0.0.0/0").contains(address("fd00::1")));
  CHECK(prefix("10.2.16.0/20").with_host_of(address("10.1.35.7")) == address("10.2.19.7"));
  CHECK(prefix("fd00:2::/32").with_host_of(address("fd00:1:5::1")) == address("fd00:2:5::1"));
  for (const char* text : {"10.1.0.0/16", "10.1.2.3/32", "fd00::/8", "::/0"})
    CHECK(prefix(text).to_string() == text);
  for (const char* text :
       {"10.0.0.0", "10.0.0.0/", "10.0.0.0/33", "10.0.0.0/-1", "10.0.0.0/8x", "::/129", "/8"}) {
    CHECK_FALSE(Prefix::parse(text));
  }
}

}  // namespace metaroce::wire::test
