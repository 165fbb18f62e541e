// What an RC QP promises beyond the specification.
#include "tests/core/bench.hpp"
#include "tests/support/catch.hpp"

namespace metaroce::core::test {

TEST_CASE("on RC a write's tail waits for all that comes before it") {
  Bench bench({.is_rc = true});
  const Region& data = bench.buffer(2 * mtu);
  const Region& flag = bench.buffer(4);
  bench.give({.opcode = Opcode::write, .fsn = 2, .msn = 1, .size = 4, .reth = whole(flag)});
  bench.give({.opcode = Opcode::write, .fsn = 1, .posn = 1, .size = mtu, .reth = whole(data)});
  CHECK(flag.stored == 0);
  CHECK(data.stored == mtu - WriteOrder::tail_size);
  bench.give({.opcode = Opcode::write, .size = mtu, .reth = whole(data)});
  CHECK(filling(data, 0, 2 * mtu) == 1);
  CHECK(filling(flag, 0, 4) == 1);
}

TEST_CASE("on RC a late packet leaves alone what a later write has placed") {
  Bench bench({.is_rc = true});
  const Region& target = bench.buffer(mtu);
  bench.give({.opcode = Opcode::write, .fsn = 1, .msn = 1, .size = mtu, .fill = 2, .reth = whole(target)});
  bench.give({.opcode = Opcode::write, .size = mtu, .reth = whole(target)});
  CHECK(filling(target, 0, mtu) == 2);
}

TEST_CASE("on RC a read waits for the writes before it") {
  Bench bench({.is_rc = true});
  const Region& target = bench.buffer(1);
  CHECK(fsns(bench.give({.opcode = Opcode::read, .fsn = 1, .msn = 1, .reth = whole(target)})).empty());
  CHECK(bench.give({.opcode = Opcode::write, .size = 1, .reth = whole(target)}).back().payload ==
        std::vector{std::byte{1}});
}

TEST_CASE("on RC a write waits for an atomic on the same bytes") {
  Bench bench({.is_rc = true});
  bench.post({.remote_address = 8, .operation = Operation::fetch_add}, 8);
  CHECK(bench.post({.remote_address = 16, .operation = Operation::write}, 8).size() == 1);
  CHECK(bench.post({.remote_address = 12, .operation = Operation::write}, 8).empty());
  CHECK(fsns(bench.give({.opcode = Opcode::atomic_response})) == "0:2");
}

TEST_CASE("only RC sets the solicited bit") {
  for (const bool is_rc : {false, true}) {
    Bench bench({.is_rc = is_rc});
    CHECK(bench.post({.solicited = true}, 1).at(0).data.meth.solicited == is_rc);
    bench.receive();
    bench.give({.size = 1});
    CHECK(bench.last().solicited == !is_rc);
  }
}

}  // namespace metaroce::core::test
