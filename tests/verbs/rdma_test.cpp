// Writes, reads and atomics. These also run under loss.
#include <set>

#include "tests/verbs/test_case.hpp"

namespace metaroce::test {
namespace {

TEST_CASE("Writes and reads move exactly their bytes, at every MTU", "[rdma]") {
  const ibv_mtu mtu = GENERATE(IBV_MTU_256, IBV_MTU_1024, IBV_MTU_4096, METAROCEDV_MTU_8192);
  const Rig rig({.type = either_type(), .mtu = mtu});
  const Buffer back(rig.pd, rig.local.size());
  const size_t packet = 128 << mtu;
  for (const size_t length : {size_t{1}, size_t{65}, packet - 1, packet, packet + 1, 20 * packet + 2}) {
    CAPTURE(mtu, length);
    rig.requester.post(write(rig.local.sge(length, 1)).at(rig.remote, 3));
    CHECK(rig.requester.done().opcode == IBV_WC_RDMA_WRITE);
    CHECK(rig.remote.matches(rig.local, length, 3, 1));
    CHECK((rig.remote.blank(0, 3) && rig.remote.blank(3 + length)));

    rig.requester.post(read(back.sge(length)).at(rig.remote, 3));
    const ibv_wc completion = rig.requester.done();
    CHECK(completion.opcode == IBV_WC_RDMA_READ);
    CHECK(completion.byte_len == length);
    CHECK(back.matches(rig.local, length, 0, 1));
    CHECK(back.blank(length));
  }
}

TEST_CASE("A write gathers and a read scatters", "[rdma]") {
  const Rig rig;
  const Buffer back(rig.pd, 8192);
  rig.requester.post(
      Request(IBV_WR_RDMA_WRITE, {rig.local.sge(1500, 7000), rig.local.sge(1)}).at(rig.remote));
  rig.requester.post(Request(IBV_WR_RDMA_READ, {back.sge(1500, 4000), back.sge(1)}).at(rig.remote));
  rig.requester.done();
  rig.requester.done();
  CHECK(back.matches(rig.local, 1500, 4000, 7000));
  CHECK(back[0] == rig.local[0]);
}

TEST_CASE("Operations of no length need no key", "[rdma]") {
  const Rig rig({.type = either_type()});
  rig.responder.receive();
  rig.requester.post(write(rig.local.sge(5000)).at(rig.remote).id(0));
  rig.requester.post(Request(IBV_WR_RDMA_WRITE).id(1));
  rig.requester.post(Request(IBV_WR_RDMA_READ).id(2));
  rig.requester.post(Request(IBV_WR_RDMA_WRITE_WITH_IMM).immediate(5).id(3));
  rig.requester.post(Request(IBV_WR_RDMA_WRITE).id(4));
  CHECK(rig.responder.done().byte_len == 0);
  CHECK(rig.remote.matches(rig.local, 5000));
  for (uint64_t id = 0; id < 5; ++id) CHECK(rig.requester.done().wr_id == id);
}

TEST_CASE("An empty write completes as a write, after those before it, and needs no right", "[rdma]") {
  const Rig rig({.type = either_type(), .access = IBV_ACCESS_REMOTE_WRITE});
  rig.responder.receive();
  rig.requester.post(write(rig.local.sge(50'000)).at(rig.remote).flags(0));
  rig.requester.post(write(rig.local.sge(0)).at(0xdead, 0xbad).id(7));
  const ibv_wc completion = rig.requester.done();
  CHECK(completion.wr_id == 7);
  CHECK(completion.opcode == IBV_WC_RDMA_WRITE);
  CHECK(rig.remote.matches(rig.local, 50'000));
  CHECK(rig.remote.blank(50'000));
  CHECK(rig.responder.quiet());
}

TEST_CASE("An immediate implies its own data and all before it", "[rdma]") {
  const Rig rig({.type = either_type()});
  for (uint32_t round = 0; round < 10; ++round) {
    const size_t start = round * 20000;
    rig.responder.receive({}, round);
    rig.requester.post(write(rig.local.sge(17000, start)).at(rig.remote, start).flags(0));
    Request tail(IBV_WR_RDMA_WRITE_WITH_IMM, {rig.local.sge(3000, start + 17000)});
    rig.requester.post(tail.at(rig.remote, start + 17000).immediate(round));
    const ibv_wc received = rig.responder.done();
    CHECK(rig.remote.matches(rig.local, start + 20000));
    CHECK(received.opcode == IBV_WC_RECV_RDMA_WITH_IMM);
    CHECK(received.wc_flags == IBV_WC_WITH_IMM);
    CHECK(received.imm_data == round);
    CHECK(received.byte_len == 3000);
  }
}

TEST_CASE("A read with immediate tells the responder that it was served", "[rdma]") {
  const Rig rig({.type = IBV_QPT_DRIVER});
  rig.remote.fill(2);
  Request request(METAROCEDV_WR_RDMA_READ_WITH_IMM, {rig.local.sge(30000)});
  rig.requester.post(request.at(rig.remote).immediate(0xa1b2c3d4));
  CHECK(rig.requester.quiet());
  rig.responder.receive({}, 8);

  const ibv_wc received = rig.responder.done();
  CHECK(rig.local.matches(rig.remote, 30000));
  CHECK(received.wr_id == 8);
  CHECK(received.opcode == METAROCEDV_WC_RECV_RDMA_READ_WITH_IMM);
  CHECK(received.wc_flags == IBV_WC_WITH_IMM);
  CHECK(received.imm_data == 0xa1b2c3d4);
  CHECK(received.byte_len == 30000);
  const ibv_wc completion = rig.requester.done();
  CHECK(completion.opcode == IBV_WC_RDMA_READ);
  CHECK(completion.wc_flags == 0);
}

TEST_CASE("More reads than max_rd_atomic wait their turn", "[rdma]") {
  const Rig rig({.type = either_type()});
  rig.remote.fill(2);
  for (size_t id = 0; id < 100; ++id) {
    rig.requester.post(read(rig.local.sge(2000, id * 2000)).at(rig.remote, id * 2000).id(id));
  }
  for (size_t id = 0; id < 100; ++id) REQUIRE(rig.requester.done().wr_id == id);
  CHECK(rig.local.matches(rig.remote, 200'000));
}

TEST_CASE("A fence waits for the reads before it", "[rdma]") {
  const Rig rig({.type = either_type()});
  const Buffer relay(rig.pd, 100'000);
  rig.requester.post(read(relay.sge(100'000)).at(rig.local).flags(0));
  rig.requester.post(write(relay.sge(100'000)).at(rig.remote).flags(IBV_SEND_FENCE | IBV_SEND_SIGNALED));
  rig.requester.done();
  CHECK(rig.remote.matches(rig.local, 100'000));
}

TEST_CASE("Compare-and-swap returns what it found", "[rdma]") {
  const Rig rig({.type = either_type()});
  const auto exchange = [&](uint64_t compare, uint64_t swap) {
    rig.requester.post(
        Request(IBV_WR_ATOMIC_CMP_AND_SWP, {rig.local.sge(8)}).at(rig.remote).operands(compare, swap));
    CHECK(rig.requester.done().opcode == IBV_WC_COMP_SWAP);
    return rig.local.word();
  };
  CHECK(exchange(0, 0x0102030405060708) == 0);
  CHECK(exchange(1, 2) == 0x0102030405060708);
  CHECK(rig.remote.word() == 0x0102030405060708);
}

TEST_CASE("Each fetch-and-add happens once, from any QP", "[rdma]") {
  const Rig rig({.type = either_type()});
  const Pair other(rig, {});
  constexpr size_t count = 150;
  const Pair* const pairs[] = {&rig, &other};
  for (size_t index = 0; index < count; ++index) {
    for (const Pair* pair : pairs) {
      Request add(IBV_WR_ATOMIC_FETCH_AND_ADD, {pair->local.sge(8, index * 8)});
      pair->requester.post(add.at(rig.remote).operands(1));
    }
  }
  std::set<uint64_t> fetched;
  for (const Pair* pair : pairs) {
    for (size_t index = 0; index < count; ++index) {
      REQUIRE(pair->requester.done().opcode == IBV_WC_FETCH_ADD);
      fetched.insert(pair->local.word(index * 8));
    }
  }
  CHECK(fetched.size() == 2 * count);
  CHECK(rig.remote.word() == 2 * count);
}

TEST_CASE("An atomic sees the writes before it", "[rdma]") {
  const Rig rig({.type = either_type()});
  const Buffer result(rig.pd, 8);
  for (size_t start = 0; start < 200'000; start += 20'000) {
    rig.requester.post(write(rig.local.sge(20'000, start)).at(rig.remote, start).flags(0));
    rig.requester.post(Request(IBV_WR_ATOMIC_FETCH_AND_ADD, {result.sge(8)}).at(rig.remote, start + 19'992));
    rig.requester.done();
    REQUIRE(result.word() == rig.local.word(start + 19'992));
  }
}

}  // namespace
}  // namespace metaroce::test
