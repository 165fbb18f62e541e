// Work becomes packets, and acks and responses become completions (chapters 2 and 3).
#include "tests/protocol/bench.hpp"
#include "tests/support/catch.hpp"

namespace metaroce::protocol::test {

TEST_CASE("each operation has its opcodes") {
  Bench bench(one_flow());
  const auto opcodes = [&](const Request& request, uint32_t length) {
    std::vector<int> codes;
    for (const Seen& packet : bench.post(request, length))
      codes.push_back(static_cast<int>(packet.base.opcode));
    return codes;
  };
  using Codes = std::vector<int>;
  CHECK(opcodes({}, 2 * mtu) == Codes{0xC0, 0xC4});
  CHECK(opcodes({}, 0) == Codes{0xC4});
  CHECK(opcodes({.has_immediate = true}, 2 * mtu) == Codes{0xC0, 0xC1});
  CHECK(opcodes({.invalidates = true}, 2 * mtu) == Codes{0xC0, 0xC3});
  CHECK(opcodes({.operation = Operation::write}, 2 * mtu) == Codes{0xC6, 0xC6});
  CHECK(opcodes({.operation = Operation::write, .has_immediate = true}, 2 * mtu) == Codes{0xC7, 0xC2});
  CHECK(opcodes({.operation = Operation::read}, 2 * mtu) == Codes{0xCC});
  CHECK(opcodes({.operation = Operation::read, .has_immediate = true}, 1) == Codes{0xCD});
  CHECK(opcodes({.operation = Operation::fetch_add}, 8) == Codes{0xD4});
  CHECK(opcodes({.operation = Operation::compare_swap}, 8) == Codes{0xD5});
  // The wire forbids an empty write.
  CHECK(opcodes({.operation = Operation::write}, 0) == Codes{0xCC});
}

TEST_CASE("Send Last can be turned off") {
  Bench bench({.profile = {.send_last = false}});
  CHECK(bench.post({}, 5).at(0).base.opcode == Opcode::send);
}

TEST_CASE("every packet but the last is full and has the same RETH") {
  for (const uint32_t size : {256, 1024, 2048, 4096, 8192}) {
    Bench bench({.mtu = size});
    const Packets packets =
        bench.post({.remote_address = 77, .remote_key = 5, .operation = Operation::write}, 2 * size + 1);
    REQUIRE(packets.size() == 3);
    for (uint16_t i = 0; i < 3; ++i) {
      CHECK(packets[i].data.meth.posn == i);
      CHECK(packets[i].payload.size() == (i < 2 ? size : 1));
      CHECK(packets[i].data.reth == wire::Reth{77, 5, 2 * size + 1});
    }
  }
}

TEST_CASE("a send that would wrap the POSN is refused, if the peer speaks only the specification") {
  Bench bench({.mtu = 256});
  Seen hello = bench.post({}, 256 * 65536 + 1).at(0);
  hello.control.type = wire::ControlType::echo_reply;
  hello.control.payload = hello.payload;
  CHECK(bench.give({{Opcode::control, 0, own_qp, peer_qp}, hello.control}).empty());
  CHECK(bench.last().status == Status::local_length);
}

TEST_CASE("each tag counts its own MSN and CSN from where it was told, and wraps") {
  Bench bench({.tags = 256});
  bench.tag(255).requester.start_at({0xFFFF}, {0xFFFF});
  const auto numbers = [&](Operation operation, uint8_t tag) {
    const wire::Meth meth = bench.post({.operation = operation}, 1, tag).at(0).data.meth;
    return std::vector<int>{meth.tag, meth.msn.value, meth.csn.value};
  };
  CHECK(numbers(Operation::send, 255) == std::vector{255, 0xFFFF, 0xFFFF});
  CHECK(numbers(Operation::write, 255)[1] == 0);
  CHECK(numbers(Operation::send, 0) == std::vector{0, 0, 0});
  CHECK(numbers(Operation::send, 255) == std::vector{255, 1, 0});
}

TEST_CASE("requests complete in order, whatever the order of their acks") {
  Bench bench(one_flow());
  for (int i = 0; i < 3; ++i) bench.write(1);
  bench.ack({.received = {1, 2}});
  CHECK(bench.completed().empty());
  bench.ack({.cumulative = 2});
  CHECK(bench.completed() == "0 1 2");
}

TEST_CASE("unordered requests complete as they are acknowledged, but for a completion fence") {
  Bench bench(one_flow());
  bench.tag().requester.set_unordered(true);
  for (const bool is_fenced : {false, true, false}) bench.post({.completion_fence = is_fenced}, 1);
  bench.ack({.received = {1, 2}});
  CHECK(bench.completed() == "2");
  bench.ack({.cumulative = 2});
  CHECK(bench.completed() == "2 0 1");
}

TEST_CASE("a fence holds its request and those behind it") {
  Bench bench(one_flow());
  bench.write(1);
  CHECK(bench.post({.fence = true}, 1).empty());
  CHECK(bench.write(1).empty());
  CHECK(fsns(bench.ack({.cumulative = 0})) == "0:1 0:2");
}

TEST_CASE("no more reads and atomics are under way than the QP allows") {
  Bench bench(one_flow());
  bench.connection.attributes().max_reads = 2;
  CHECK(bench.post({.operation = Operation::read}, 4).size() == 1);
  CHECK(bench.post({.compare = 9, .operation = Operation::fetch_add}, 8).at(0).data.compare == 0);
  CHECK(bench.post({.operation = Operation::read}, 4).empty());
  CHECK(fsns(bench.give({.opcode = Opcode::read_response, .size = 4})) == "0:2");
}

TEST_CASE("responses are placed on arrival and complete in order") {
  Bench bench(one_flow());
  bench.post({.operation = Operation::read}, mtu + 2);
  const Region& read = *bench.local;
  bench.post({.operation = Operation::fetch_add}, 8);
  bench.give({.opcode = Opcode::atomic_response, .fsn = 2, .msn = 1, .operand = 0x0707070707070707});
  // With two bytes of undisclosed padding.
  bench.give({.opcode = Opcode::read_response, .fsn = 1, .posn = 1, .size = 4, .fill = 2});
  CHECK(filling(*bench.local, 0, 8) == 7);
  CHECK(filling(read, mtu, 2) == 2);
  CHECK(bench.completed().empty());
  bench.give({.opcode = Opcode::read_response, .size = mtu});
  CHECK(bench.completed() == "0 1");
}

TEST_CASE("a response to no request is dropped without an ack") {
  Bench bench;
  bench.post({.operation = Operation::read}, 4);
  CHECK(bench.give({.opcode = Opcode::read_response, .msn = 9, .size = 4}).empty());
  CHECK(bench.counters.drop_stray_response == 1);
  bench.give({.opcode = Opcode::read_response, .size = 4});
  CHECK(bench.completed() == "0");
}

TEST_CASE("a response of the wrong size fails its read") {
  Bench bench;
  bench.post({.operation = Operation::read}, 4);
  bench.give({.opcode = Opcode::read_response, .size = 8});
  CHECK(bench.last().status == Status::bad_response);
}

}  // namespace metaroce::protocol::test
