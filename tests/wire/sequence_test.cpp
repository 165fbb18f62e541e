#include "transport/metaroce/wire/sequence.hpp"

#include "tests/support/catch.hpp"
#include "transport/metaroce/wire/bit_vector.hpp"

namespace metaroce::wire::test {

TEST_CASE("sequence numbers compare the shorter way round") {
  CHECK((Fsn{0xFFFF} + 2).value == 1);
  CHECK(Fsn{1} - Fsn{0xFFFF} == 2);
  CHECK(Fsn{0xFFFF} < Fsn{0});
  CHECK(Fsn{0x7FFF} < Fsn{0x8000});
  CHECK(Fsn{0x7FFF} >= Fsn{0});
}

TEST_CASE("a bit vector shifts across its words") {
  for (const unsigned count : {0, 1, 31, 32, 33, 200, 255}) {
    BitVector bits;
    for (unsigned bit = 0; bit < count; ++bit) bits.set(bit);
    CHECK(bits.leading_run() == count);
    bits.set(255);
    bits.shift(count);
    BitVector expected;
    expected.set(255 - count);
    CHECK(bits == expected);
    bits.shift(256);
    CHECK_FALSE(bits.any());
  }
}

}  // namespace metaroce::wire::test
