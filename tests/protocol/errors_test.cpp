// The errors of chapter 5, with their NAKs and their completions.
#include "tests/protocol/bench.hpp"
#include "tests/support/catch.hpp"

namespace metaroce::protocol::test {

TEST_CASE("each reason to drop a packet has its counter") {
  const auto packet = [](uint8_t opcode, uint8_t version) {
    return std::array<std::byte, 12>{std::byte{opcode}, {}, static_cast<std::byte>(version << 4)};
  };
  for (const auto& [bytes, counter] : {std::pair(packet(0xC0, 0), &Counters::drop_truncated),
                                       {packet(0x0A, 0), &Counters::drop_foreign_opcode},
                                       {packet(0xC0, 1), &Counters::drop_bad_version}}) {
    Counters total;
    wire::Packet unread;
    CHECK_FALSE(read_packet(bytes, unread, total));
    total += Counters(total);
    CHECK(total.*counter == 2);
  }
}

TEST_CASE("a bad key, range or right earns an access NAK, and fails only its tag") {
  for (int fault = 0; fault < 7; ++fault) {
    CAPTURE(fault);
    Bench bench({.tags = 2});
    Region& target = bench.buffer(8);
    Script packet{.opcode = Opcode::write, .fsn = 3, .tag = 1, .size = 8, .reth = whole(target)};
    if (fault == 0) packet.reth.key = 99;
    if (fault == 1) packet.reth.address += 1;
    if (fault == 2) packet.reth.address = UINT64_MAX - 3;
    if (fault == 3) target.is_mapped = false;
    if (fault == 4) target.forbid(Access::remote_write);
    if (fault == 5) packet.opcode = Opcode::read, target.forbid(Access::remote_read);
    if (fault == 6) packet.opcode = Opcode::fetch_add, target.forbid(Access::remote_atomic);
    CHECK(bench.answer(packet) ==
          wire::Ack{.tag = 1, .cumulative{3}, .max{3}, .status = AckStatus::access_error, .timestamp = 1});
    CHECK(target.stored == 0);
    CHECK(bench.programs[1].failures == std::vector{Failure::peer_access});
    CHECK_FALSE(bench.has_failed(0));
    CHECK(bench.counters.naks_sent_access == 1);
  }
}

TEST_CASE("a send that is too long fails its receive") {
  Bench bench;
  const Region& buffer = bench.receive(4);
  bench.receive(4);
  CHECK(bench.answer({.size = 8}).status == AckStatus::invalid_request);
  CHECK(bench.completed() == "1! 2!");
  CHECK(bench.programs[0].completions.at(0).status == Status::local_length);
  CHECK(buffer.stored == 0);
}

TEST_CASE("a receive whose memory is gone earns an operational NAK") {
  Bench bench;
  bench.receive().is_mapped = false;
  CHECK(bench.answer({.size = 8}).status == AckStatus::operational_error);
  CHECK(bench.last().status == Status::local_protection);
  CHECK(bench.counters.naks_sent_operational == 1);
}

TEST_CASE("a key that cannot be invalidated earns an access NAK") {
  Bench bench;
  bench.receive();
  CHECK(bench.answer({.opcode = Opcode::send_last_invalidate, .immediate = 99}).status ==
        AckStatus::access_error);
  CHECK(bench.completed() == "1!");
}

TEST_CASE("a packet that does not fit its message is an invalid request") {
  for (int fault = 0; fault < 3; ++fault) {
    Bench bench;
    const Region& target = bench.buffer(3 * mtu);
    Script packet{.opcode = Opcode::write, .size = mtu, .reth = whole(target)};
    bench.give(packet);
    packet.fsn = packet.posn = 1;
    if (fault == 0) packet.posn = 3;
    if (fault == 1) packet.size = 4;
    if (fault == 2) packet.reth.length -= mtu;
    CHECK(bench.answer(packet).status == AckStatus::invalid_request);
    CHECK(target.stored == mtu);
  }
}

TEST_CASE("a packet that the peer should not have sent fails the whole QP") {
  for (const Script& packet : {Script{.opcode = Opcode::write}, Script{.opcode = Opcode::write_immediate},
                               Script{.opcode = Opcode::fetch_add, .reth = {Region::address + 4, 1, 8}},
                               Script{.opcode = Opcode{0xD3}}, Script{.opcode = Opcode::reliable_control}}) {
    Bench bench({.tags = 2});
    CHECK(bench.answer(packet).status == AckStatus::invalid_request);
    CHECK(bench.has_failed(1));
    CHECK(bench.counters.naks_sent_invalid == 1);
    CHECK(bench.counters.drop_zero_length == (packet.opcode < Opcode::read ? 1 : 0));
  }
}

TEST_CASE("an undefined opcode fails the whole QP") {
  Bench bench({.tags = 2});
  CHECK(bench.give({{Opcode{0xC5}, 0, own_qp, peer_qp}}).at(0).ack.status == AckStatus::invalid_request);
  CHECK(bench.has_failed(1));
}

TEST_CASE("a packet's own checks come before its message's") {
  Bench bench;
  CHECK(bench.answer({.opcode = Opcode::write, .fsn = 500}).status == AckStatus::in_order);
  CHECK(bench.answer({.opcode = Opcode::write, .flow = 4000}).status == AckStatus::flow_unsupported);
  CHECK(bench.answer({.opcode = Opcode::write, .msn = 0x7000, .size = 4, .reth = {.length = 4}}).status ==
        AckStatus::brnr);
  CHECK_FALSE(bench.has_failed());
}

TEST_CASE("an MSN out of range and an unknown tag are refused without harm") {
  for (const Script& packet : {Script{.msn = 0xFFFF}, Script{.msn = 0x4000}, Script{.tag = 9}}) {
    Bench bench;
    bench.receive();
    const wire::Ack ack = bench.answer(packet);
    CHECK(ack.cumulative.value == 0xFFFF);
    CHECK_FALSE(ack.received.any());
    CHECK(ack.refused.test(0));
    bench.give({.fsn = 1});
    CHECK(bench.completed() == "1");
  }
}

TEST_CASE("a read beyond the responder's limit gets an HRNR until there is room") {
  Bench bench({.profile = {.responder_reads = 1}});
  const wire::Reth source = whole(bench.buffer(8));
  bench.give({.opcode = Opcode::read, .reth = source});
  const Script next{.opcode = Opcode::fetch_add, .fsn = 1, .msn = 1, .reth = source};
  CHECK(bench.answer(next).status == AckStatus::hrnr);
  bench.ack({.cumulative = 0});
  CHECK(bench.answer(next).status == AckStatus::in_order);
}

TEST_CASE("a QP in error answers with an operational NAK, and flushes, until it is reset") {
  Bench bench;
  bench.connection.fail(Failure::asked);
  CHECK(bench.answer({.size = 1}).status == AckStatus::operational_error);
  bench.write(1);
  bench.receive();
  CHECK(bench.completed() == "0! 2!");
  CHECK(bench.last().status == Status::flushed);
  bench.connection.reset();
  bench.connect();
  bench.greet();
  CHECK(fsns(bench.write(1)) == "0:0");
}

TEST_CASE("a NAK fails its request once those before it complete, and flushes the rest") {
  const auto check = [](AckStatus nak, Status status, uint64_t Counters::* counter) {
    Setup setup = one_flow();
    setup.tags = 2;
    Bench bench(setup);
    for (int i = 0; i < 3; ++i) bench.write(1);
    bench.ack({.cumulative = 1, .status = nak, .cdmsn = 1});
    CHECK(bench.completed().empty());
    bench.ack({.cumulative = 0, .received = {2}});
    CHECK(bench.completed() == "0 1! 2!");
    CHECK(bench.programs[0].completions.at(1).status == status);
    CHECK(bench.last().status == Status::flushed);
    CHECK(bench.counters.*counter == 1);
    CHECK(bench.write(1, 1).size() == 1);
  };
  check(AckStatus::invalid_request, Status::remote_invalid_request, &Counters::naks_received_invalid);
  check(AckStatus::access_error, Status::remote_access, &Counters::naks_received_access);
  check(AckStatus::operational_error, Status::remote_operation, &Counters::naks_received_operational);
  check(AckStatus{0x66}, Status::remote_operation, &Counters::naks_received_operational);
}

TEST_CASE("a request whose memory is gone fails when it is next read") {
  Bench bench;
  bench.write(1);
  bench.local->is_mapped = false;
  CHECK(bench.wait(1s).empty());
  CHECK(bench.last().status == Status::local_protection);
}

TEST_CASE("on RC a response whose memory has gone since is resent empty, and the QP lives") {
  Bench bench({.is_rc = true});
  Region& source = bench.buffer(4);
  bench.give({.opcode = Opcode::read, .reth = whole(source)});
  source.is_mapped = false;
  const Packets resent = bench.wait(40ms);
  REQUIRE_FALSE(resent.empty());
  CHECK(resent[0].base.opcode == Opcode::read_response);
  CHECK(resent[0].payload.empty());
  bench.ack({.cumulative = 0});
  CHECK(bench.wait(9s).empty());
  CHECK_FALSE(bench.has_failed());
}

TEST_CASE("an empty copy of a response is acknowledged, and fails only a read that lacks the data") {
  const bool has_data = GENERATE(true, false);
  Bench bench;
  bench.post({.operation = Operation::read}, 4);
  if (has_data) bench.give({.opcode = Opcode::read_response, .size = 4});
  const Packets answers = bench.give({.opcode = Opcode::read_response, .resent = true});
  CHECK(bench.last().status == (has_data ? Status::success : Status::bad_response));
  if (has_data) CHECK(answers.at(0).ack.status == AckStatus::in_order);
}

TEST_CASE("a response that is never acknowledged fails the QP without a completion") {
  Bench bench;
  bench.give({.opcode = Opcode::read, .reth = whole(bench.buffer(4))});
  bench.wait(9s);
  CHECK(bench.programs[0].failures == std::vector{Failure::fatal});
}

TEST_CASE("data on a flow that the peer lacks moves to a lower one") {
  Bench bench({.profile = {.fast_start_burst = 1}});
  bench.write(2);
  CHECK(bench.ack({.cumulative = 0, .status = AckStatus::flow_unsupported}).empty());
  const Packets moved =
      bench.ack({.flow = 1, .cumulative = 0, .status = AckStatus::flow_unsupported, .hint = 1});
  CHECK(fsns(moved) == "0:1");
  CHECK(moved.at(0).data.meth.posn == 1);
  CHECK(bench.counters.naks_received_flow == 2);
}

}  // namespace metaroce::protocol::test
