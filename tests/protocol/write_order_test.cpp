// What an RC QP promises beyond the specification.
#include "tests/protocol/bench.hpp"
#include "tests/support/catch.hpp"

namespace metaroce::protocol::test {

namespace {

// An RC QP that has taken its first message, so that it knows the peer's PSN to be right.
struct Started : Bench {
  Started() : Bench({.is_rc = true}) {
    give({.opcode = Opcode::write, .flow = 1, .size = 1, .reth = whole(buffer(1))});
  }

  Region& relaxed(size_t size) {
    Region& region = buffer(size);
    region.is_relaxed = true;
    return region;
  }
};

}  // namespace

TEST_CASE("on RC no byte of a message is placed before every earlier message is whole") {
  Started bench;
  const Region& first = bench.buffer(2 * mtu);
  const Region& second = bench.buffer(2 * mtu);
  const Region& third = bench.receive();
  bench.give({.opcode = Opcode::write, .fsn = 2, .msn = 2, .size = mtu, .reth = whole(second)});
  bench.give({.opcode = Opcode::write, .fsn = 3, .msn = 2, .posn = 1, .size = mtu, .reth = whole(second)});
  bench.give({.fsn = 4, .msn = 3, .size = 8});
  bench.give({.opcode = Opcode::write, .msn = 1, .size = mtu, .reth = whole(first)});
  CHECK(second.stored + third.stored == 0);
  CHECK(bench.counters.held_early == 3);
  bench.give({.opcode = Opcode::write, .fsn = 1, .msn = 1, .posn = 1, .size = mtu, .reth = whole(first)});
  CHECK(filling(second, 0, 2 * mtu) == 1);
  CHECK(third.stored == 8);
  CHECK(bench.nic.reorder_pool.used() == 0);
}

TEST_CASE("past the pool's bound an early packet is dropped unacknowledged") {
  Started bench;
  bench.nic.reorder_pool.limit = mtu;
  const Region& target = bench.buffer(mtu);
  CHECK(
      bench.give({.opcode = Opcode::write, .fsn = 1, .msn = 2, .size = mtu, .reth = whole(target)}).empty());
  CHECK(bench.counters.drop_early == 1);
  CHECK(bench.answer({.opcode = Opcode::write, .msn = 1, .size = 1, .reth = whole(bench.buffer(1))})
            .max.value == 0);
  CHECK(target.stored == 0);
}

TEST_CASE("with relaxed ordering only a write's tail waits for all that comes before it") {
  Started bench;
  const Region& data = bench.relaxed(2 * mtu);
  const Region& flag = bench.relaxed(4);
  bench.give({.opcode = Opcode::write, .fsn = 2, .msn = 2, .size = 4, .reth = whole(flag)});
  bench.give({.opcode = Opcode::write, .fsn = 1, .msn = 1, .posn = 1, .size = mtu, .reth = whole(data)});
  CHECK(flag.stored == 0);
  CHECK(data.stored == mtu - WriteOrder::tail_size);
  bench.give({.opcode = Opcode::write, .msn = 1, .size = mtu, .reth = whole(data)});
  CHECK(filling(data, 0, 2 * mtu) == 1);
  CHECK(filling(flag, 0, 4) == 1);
  CHECK(bench.counters.held_early == 0);
}

TEST_CASE("on RC a late packet leaves alone what a later write has placed") {
  Started bench;
  const Region& target = GENERATE(false, true) ? bench.relaxed(mtu) : bench.buffer(mtu);
  bench.give({.opcode = Opcode::write, .fsn = 1, .msn = 2, .size = mtu, .fill = 2, .reth = whole(target)});
  bench.give({.opcode = Opcode::write, .msn = 1, .size = mtu, .reth = whole(target)});
  CHECK(filling(target, 0, mtu) == 2);
}

TEST_CASE("on RC a read waits for the writes before it") {
  Started bench;
  const Region& target = bench.buffer(1);
  CHECK(fsns(bench.give({.opcode = Opcode::read, .fsn = 1, .msn = 2, .reth = whole(target)})).empty());
  CHECK(bench.give({.opcode = Opcode::write, .msn = 1, .size = 1, .reth = whole(target)}).back().payload ==
        std::vector{std::byte{1}});
}

TEST_CASE("RC writes are fenced until the peer has said that it orders them") {
  const bool keeps_order = GENERATE(false, true);
  Bench bench({.profile = {.tx_flows = 1, .rc_ordering = keeps_order}, .is_rc = true});
  // The last packet waits for the first, and the next write for both.
  CHECK(fsns(bench.write(2)) == (keeps_order ? "0:0" : "0:0 0:1"));
  CHECK(fsns(bench.write(1)) == (keeps_order ? "" : "0:2"));
  if (!keeps_order) return;
  CHECK(fsns(bench.ack({.cumulative = 0})) == "0:1");
  CHECK(fsns(bench.ack({.cumulative = 1, .cdmsn = 0})) == "0:2");
}

TEST_CASE("a local invalidation acts in queue order") {
  Bench bench({.is_rc = true});
  const Region& doomed = bench.buffer(1);
  bench.write(1);
  bench.post({.immediate = doomed.key, .operation = Operation::invalidate}, 0);
  CHECK(fsns(bench.post({}, 1)).empty());
  CHECK(doomed.rights != 0);
  CHECK(fsns(bench.ack({.cumulative = 0, .cdmsn = 0})) == "0:1");
  CHECK(doomed.rights == 0);
  CHECK(bench.completed() == "0 1");
}

TEST_CASE("on RC a write waits for an atomic on the same bytes") {
  Bench bench({.is_rc = true});
  bench.greet();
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

}  // namespace metaroce::protocol::test
