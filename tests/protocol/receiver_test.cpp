// When acks are sent, and what they say (§4.2, §4.9).
#include "tests/protocol/bench.hpp"
#include "tests/support/catch.hpp"

namespace metaroce::protocol::test {

namespace {

// A packet from the middle of a long write, which by itself is no reason for an ack.
Script part(const Region& target, uint16_t fsn) {
  return {
      .opcode = Opcode::write, .fsn = fsn, .posn = fsn, .size = mtu, .reth = whole(target), .asks = false};
}

}  // namespace

TEST_CASE("an ack is sent at once when asked for, in its own class, from the data's port") {
  Bench bench({.profile = {.ack_dscp = 40}});
  bench.nic.rate_hint = 25;
  const Region& target = bench.buffer(9 * mtu);
  CHECK(bench.give(part(target, 0)).empty());
  for (const uint16_t fsn : {1, 2}) {
    Script packet = part(target, fsn);
    packet.asks = true;
    packet.timestamp = packet.entropy = 50000 + fsn;
    const Seen ack = bench.give(packet).at(0);
    CHECK(ack.base == wire::Base{Opcode::ack, 0, peer_qp, own_qp});
    CHECK(ack.ack ==
          wire::Ack{
              .cumulative{fsn}, .max{fsn}, .cdmsn{0xFFFF}, .rate_hint = 25, .timestamp = packet.timestamp});
    CHECK(ack.route.entropy == packet.entropy);
    CHECK(ack.route.dscp == 40);
  }
  CHECK(target.stored == 3 * mtu);
  CHECK(bench.counters.acks_sent == 2);
}

TEST_CASE("the end of a message is acknowledged") {
  Bench bench;
  CHECK(bench.answer(part(bench.buffer(mtu), 0)).cdmsn.value == 0);
}

TEST_CASE("a hole is reported, and so is its repair") {
  Bench bench;
  const Region& target = bench.buffer(99 * mtu);
  const wire::Ack ack = bench.answer(part(target, 33));
  CHECK(ack.status == AckStatus::out_of_order);
  CHECK(ack.cumulative.value == 0xFFFF);
  CHECK(ack.max.value == 33);
  CHECK(ack.received == wire::BitVector{{0, 2}});
  CHECK(bench.counters.acks_sent_out_of_order == 1);
  for (uint16_t fsn = 0; fsn < 32; ++fsn) bench.give(part(target, fsn));
  CHECK(bench.answer(part(target, 32)).cumulative.value == 33);
}

TEST_CASE("a duplicate is acknowledged and not placed") {
  Bench bench;
  const Region& target = bench.buffer(9 * mtu);
  for (const uint16_t fsn : {0, 2}) {
    Script packet = part(target, fsn);
    packet.resent = true;
    bench.give(packet);
    packet.posn = 5;
    CHECK(bench.answer(packet).max.value == fsn);
  }
  CHECK(target.stored == 2 * mtu);
  CHECK(bench.counters.necessary_resends_received == 2);
  CHECK(bench.counters.spurious_resends_received == 2);
}

TEST_CASE("nothing of a packet beyond the window is applied") {
  Bench bench;
  const Region& target = bench.buffer(300 * mtu);
  bench.give(part(target, 0));
  Script packet = part(target, 257);
  packet.una = 200;
  const wire::Ack ack = bench.answer(packet);
  CHECK(ack.cumulative.value == 0);
  CHECK(ack.max.value == 0);
  CHECK(target.stored == mtu);
  CHECK(bench.answer(part(target, 256)).received.test(255));
}

TEST_CASE("marks are counted, and reported before they overflow") {
  Bench bench;
  const Region& target = bench.buffer(20 * mtu);
  for (uint16_t fsn = 0; fsn < 20; ++fsn) {
    Script packet = part(target, fsn);
    packet.marked = fsn < 17;
    bench.put(packet);
  }
  const Packets acks = bench.drain();
  REQUIRE(acks.size() == 2);
  CHECK(acks[0].ack.ce_count == 15);
  CHECK(acks[1].ack.ce_count == 2);
  CHECK(bench.counters.acks_sent_with_ce == 2);
}

TEST_CASE("each tag is told its own CDMSN") {
  Bench bench({.tags = 2});
  bench.tag(1).responder.start_at({70}, {});
  const wire::Reth target = whole(bench.buffer(4));
  bench.put({.opcode = Opcode::write, .size = 4, .reth = target});
  bench.put({.opcode = Opcode::write, .fsn = 1, .tag = 1, .msn = 70, .size = 4, .reth = target});
  const Packets acks = bench.drain();
  REQUIRE(acks.size() == 2);
  CHECK(acks[0].ack.cdmsn.value == 0);
  CHECK(acks[1].ack.tag == 1);
  CHECK(acks[1].ack.cdmsn.value == 70);
}

TEST_CASE("any flow within the limit is accepted, and remembered while idle") {
  Bench bench({.profile = {.tx_flows = 1, .rx_flows = 100}});
  const Region& target = bench.buffer(9 * mtu);
  for (const uint16_t fsn : {0, 1}) {
    Script packet = part(target, fsn);
    packet.flow = 99;
    packet.asks = true;
    const Seen ack = bench.give(packet).at(0);
    CHECK(ack.base.flow == 99);
    CHECK(ack.ack.cumulative.value == fsn);
    bench.wait(1min);
  }
  const wire::Ack nak = bench.answer({.flow = 100});
  CHECK(nak.status == AckStatus::flow_unsupported);
  CHECK(nak.rate_hint == 100);
  CHECK(bench.counters.naks_sent_flow == 1);
}

TEST_CASE("only the source QP says who may send") {
  Bench bench;
  bench.receive();
  CHECK(bench.give({.source_qp = peer_qp + 1}).empty());
  CHECK(bench.counters.drop_source_qp == 1);
  const Packets acks = bench.give({{Opcode::send_last, 0, own_qp, peer_qp}, wire::Data{}}, 9);
  CHECK(acks.at(0).route.path == path(9));
  CHECK(bench.completed() == "1");
}

}  // namespace metaroce::protocol::test
