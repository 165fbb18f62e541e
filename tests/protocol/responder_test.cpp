// Packets become memory, responses and completions (chapter 3, §8.8).
#include "tests/protocol/bench.hpp"
#include "tests/support/catch.hpp"

namespace metaroce::protocol::test {

TEST_CASE("a send is placed on arrival and reports its own length") {
  Bench bench;
  const Region& buffer = bench.receive(4 * mtu);
  bench.give(
      {.opcode = Opcode::send_last_immediate, .fsn = 1, .posn = 1, .size = 5, .fill = 2, .immediate = 42});
  CHECK(filling(buffer, mtu, 5) == 2);
  CHECK(bench.completed().empty());
  bench.give({.opcode = Opcode::send, .size = mtu});
  CHECK(bench.last().length == mtu + 5);
  CHECK(bench.last().has_immediate);
  CHECK(bench.last().immediate == 42);
}

TEST_CASE("a send without Send Last ends in a short packet or a full buffer") {
  Bench bench;
  bench.receive(mtu);
  bench.receive(mtu);
  bench.give({.opcode = Opcode::send, .size = 8});
  CHECK(bench.last().length == 8);
  bench.give({.opcode = Opcode::send, .fsn = 1, .msn = 1, .csn = 1, .size = mtu});
  bench.wait(100ms);
  CHECK(bench.last().length == mtu);
}

TEST_CASE("reordered sends find their receives by CSN and complete in order") {
  Bench bench;
  bench.tag().responder.start_at({0xFFFF}, {0xFFFF});
  const Region& first = bench.receive();
  const Region& second = bench.receive();
  bench.give({.fsn = 1, .msn = 0, .csn = 0, .size = 4, .fill = 2});
  CHECK(filling(second, 0, 4) == 2);
  CHECK(bench.completed().empty());
  bench.give({.msn = 0xFFFF, .csn = 0xFFFF, .size = 4});
  CHECK(filling(first, 0, 4) == 1);
  CHECK(bench.completed() == "1 2");
}

TEST_CASE("a write with immediate completes after the writes before it") {
  Bench bench;
  bench.receive(0);
  const Region& target = bench.buffer(4);
  const Region& other = bench.buffer(4);
  const wire::Ack ack = bench.answer(
      {.opcode = Opcode::write_last_immediate, .fsn = 1, .msn = 1, .size = 4, .reth = whole(target)});
  CHECK(ack.received.test(1));
  CHECK(filling(target, 0, 4) == 1);
  CHECK(bench.completed().empty());
  // A write's CSN means nothing.
  bench.give({.opcode = Opcode::write, .csn = 999, .size = 4, .reth = whole(other)});
  CHECK(bench.completed() == "1");
}

TEST_CASE("an atomic waits for the messages before it") {
  Bench bench;
  const Region& target = bench.buffer(8);
  constexpr uint64_t ones = 0x0101010101010101;
  CHECK(fsns(bench.give(
                 {.opcode = Opcode::fetch_add, .fsn = 1, .msn = 1, .reth = whole(target), .operand = ones}))
            .empty());
  bench.give({.opcode = Opcode::compare_swap,
              .fsn = 2,
              .msn = 2,
              .reth = whole(target),
              .operand = 9 * ones,
              .compare = 3 * ones});
  CHECK(target.stored == 0);
  const Packets sent = bench.give({.opcode = Opcode::write, .size = 8, .fill = 2, .reth = whole(target)});
  REQUIRE(sent.size() == 3);
  CHECK(sent[1].data.operand == 2 * ones);
  CHECK(sent[2].data.operand == 3 * ones);
  CHECK(sent[2].data.meth.msn.value == 2);
  CHECK(filling(target, 0, 8) == 9);
}

TEST_CASE("a resent atomic runs once") {
  Bench bench;
  const Region& target = bench.buffer(8);
  Script atomic{.opcode = Opcode::fetch_add, .reth = whole(target), .operand = 0x0101010101010101};
  bench.give(atomic);
  atomic.resent = true;
  const wire::Ack ack = bench.answer(atomic);
  CHECK(ack.status == AckStatus::in_order);
  CHECK(ack.cumulative.value == 0);
  // Even under another FSN.
  atomic.fsn = 1;
  bench.give(atomic);
  CHECK(filling(target, 0, 8) == 1);
}

TEST_CASE("a packet that comes again under another FSN is placed once") {
  Bench bench;
  const Region& buffer = bench.receive(2 * mtu);
  for (const uint16_t fsn : {0, 1}) bench.give({.opcode = Opcode::send, .fsn = fsn, .size = mtu});
  CHECK(buffer.stored == mtu);
}

TEST_CASE("several reads are answered as they arrive") {
  Bench bench;
  Region& source = bench.buffer(mtu + 1);
  source.bytes.back() = std::byte{7};
  const Packets later = bench.give({.opcode = Opcode::read, .fsn = 1, .msn = 1, .reth = whole(source)});
  REQUIRE(later.size() == 3);
  CHECK(later[2].base.opcode == Opcode::read_response);
  CHECK(later[2].data.meth.msn.value == 1);
  CHECK(later[2].payload == std::vector{std::byte{7}});
  CHECK(fsns(bench.give({.opcode = Opcode::read, .reth = whole(source)})) == "0:2 0:3");
}

TEST_CASE("a read with immediate completes when its response is acknowledged") {
  Bench bench;
  bench.receive(0);
  bench.give({.opcode = Opcode::read_immediate, .reth = whole(bench.buffer(4)), .immediate = 42});
  CHECK(bench.completed().empty());
  bench.ack({.cumulative = 0});
  CHECK(bench.last().immediate == 42);
}

TEST_CASE("a send with invalidate ends the key as it completes") {
  Bench bench;
  bench.receive();
  bench.receive();
  const Region& doomed = bench.buffer(4);
  bench.give({.opcode = Opcode::send_last_invalidate, .fsn = 1, .msn = 1, .csn = 1, .immediate = doomed.key});
  CHECK(doomed.rights != 0);
  bench.give({.size = 1});
  CHECK(doomed.rights == 0);
  CHECK(bench.last().invalidated);
}

TEST_CASE("up to three bytes of undisclosed padding are dropped") {
  Bench bench;
  bench.receive(5);
  bench.give({.size = 8});
  CHECK(bench.last().length == 5);
  const Region& target = bench.buffer(1);
  CHECK(bench.answer({.opcode = Opcode::write, .fsn = 1, .msn = 1, .size = 4, .reth = whole(target)})
            .cdmsn.value == 1);
  CHECK(target.stored == 1);
}

TEST_CASE("unordered receives complete as they arrive, but for a completion fence") {
  Bench bench;
  bench.tag().responder.set_unordered(true);
  for (const uint64_t id : {1, 2, 3}) {
    bench.tag().responder.receives().prepare() = {.id = id, .completion_fence = id == 2};
    bench.connection.post_receive(bench.tag());
  }
  for (const uint16_t n : {2, 1, 0}) bench.give({.fsn = n, .msn = n, .csn = n});
  CHECK(bench.completed() == "3 1 2");
}

TEST_CASE("a shared queue gives buffers in the order of arrival") {
  Bench bench({.source = ReceiveQueue::Source::shared_by_arrival});
  const Region& first = bench.receive();
  bench.receive();
  bench.give({.fsn = 1, .msn = 1, .csn = 1, .size = 4, .fill = 2});
  CHECK(filling(first, 0, 4) == 2);
  bench.give({.size = 4});
  CHECK(bench.completed() == "2 1");
}

TEST_CASE("a shared queue keeps a buffer for a message that was overtaken") {
  Bench bench({.source = ReceiveQueue::Source::shared_by_arrival});
  bench.receive();
  CHECK(bench.answer({.fsn = 1, .msn = 1, .csn = 1}).status == AckStatus::brnr);
  bench.give({.size = 4});
  CHECK(bench.completed() == "1");
}

TEST_CASE("a failed tag flushes what it drew from a shared queue, and leaves the rest") {
  Bench bench({.source = ReceiveQueue::Source::shared_by_arrival});
  bench.receive(2 * mtu);
  bench.receive(2 * mtu);
  bench.give({.opcode = Opcode::send, .size = mtu});
  bench.connection.fail(Failure::asked);
  CHECK(bench.completed() == "1!");
  CHECK(bench.shared_receives.size() == 1);
}

}  // namespace metaroce::protocol::test
