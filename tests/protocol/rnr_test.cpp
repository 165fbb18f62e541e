// A receiver that is not ready (§4.10, §8.5.6).
#include "tests/protocol/bench.hpp"
#include "tests/support/catch.hpp"

namespace metaroce::protocol::test {

namespace {

Packets cancel(Bench& bench, uint8_t tag = 0) {
  return bench.give({{Opcode::rnr_cancel, 0, own_qp, peer_qp}, wire::RnrCancel{.tag = tag}});
}

Setup two_tags() {
  Setup setup = one_flow();
  setup.tags = 2;
  return setup;
}

}  // namespace

TEST_CASE("a send without a receive is refused, and holds the cumulative FSN until UNA passes it") {
  Bench bench({.profile = {.brnr_backoff = 80us}, .tags = 2});
  bench.receive(mtu, 1);
  bench.give({.size = 4});
  const wire::Ack ack = bench.answer({.fsn = 1, .tag = 1});
  CHECK(ack.status == AckStatus::brnr);
  CHECK(ack.backoff == 4);
  CHECK(ack.cumulative.value == 0xFFFF);
  CHECK(ack.refused == wire::BitVector{{1}});
  CHECK(ack.received == wire::BitVector{{2}});
  CHECK(bench.counters.brnr_sent == 2);

  // The refusal stands even when the buffer has come, or the data could land under two FSNs.
  bench.receive();
  CHECK(bench.answer({.size = 4}).status == AckStatus::brnr);
  const wire::Ack after = bench.answer({.fsn = 2, .una = 2, .size = 4});
  CHECK(after.status == AckStatus::in_order);
  CHECK(after.cumulative.value == 2);
}

TEST_CASE("a message that has found its receive is not refused again") {
  Bench bench({.source = ReceiveQueue::Source::shared_by_arrival});
  bench.receive(2 * mtu);
  bench.give({.opcode = Opcode::send, .size = mtu});
  CHECK(bench.answer({.fsn = 1, .posn = 1, .size = 1}).status == AckStatus::in_order);
}

TEST_CASE("each refused tag gets one RNR-Cancel when it has a receive") {
  Bench bench({.profile = {.rx_flows = 8}, .tags = 3});
  for (const uint8_t tag : {1, 2}) bench.give({.fsn = tag, .tag = tag});
  CHECK(bench.post_receive(bench.buffer(1), 0).empty());
  for (const uint8_t tag : {1, 2}) {
    CHECK(bench.post_receive(bench.buffer(1), tag).at(0).cancel == wire::RnrCancel{.flows = 8, .tag = tag});
  }
  CHECK(bench.post_receive(bench.buffer(1), 1).empty());
}

TEST_CASE("an RNR-Cancel for a shared queue promises one message") {
  Bench bench({.source = ReceiveQueue::Source::shared_by_arrival});
  bench.tag().responder.start_at({}, {40});
  bench.give({.csn = 40});
  bench.shared_receives.resize(5);
  CHECK(bench.post_receive(bench.buffer(1)).at(0).cancel.posted.value == 40);
}

TEST_CASE("refused data goes again under new FSNs, after the backoff and one probe") {
  Bench bench(two_tags());
  bench.post({}, 3 * mtu);
  CHECK(bench.ack({.refused = {0, 1, 2}, .backoff = 4}).empty());
  CHECK(bench.post({}, 1).empty());
  CHECK(bench.wait(79us).empty());
  const Packets probe = bench.wait(1us);
  CHECK(fsns(probe) == "0:3");
  CHECK(probe.at(0).data.meth.una.value == 3);
  CHECK(probe.at(0).data.meth.posn == 0);
  CHECK(fsns(bench.ack({.cumulative = 3})) == "0:4 0:5 0:6");
  CHECK(bench.counters.brnr_bits_received == 3);
  CHECK(bench.counters.brnr_probes == 1);
}

TEST_CASE("a BRNR holds no other tag") {
  Bench bench(two_tags());
  bench.post({}, 1);
  bench.ack({.refused = {0}, .backoff = 15});
  CHECK(fsns(bench.post({}, 1, 1)) == "0:1");
}

TEST_CASE("a new backoff replaces the old, longer or shorter") {
  for (const uint8_t code : {1, 15}) {
    Bench bench(one_flow());
    bench.post({}, 2 * mtu);
    bench.ack({.refused = {0}, .backoff = 8});
    bench.ack({.refused = {0, 1}, .backoff = code});
    CHECK(bench.connection.deadline() - bench.now == (code == 1 ? 10us : 163840us));
  }
}

TEST_CASE("an ack within a refused message ends the wait") {
  Bench bench(one_flow());
  bench.post({}, 2 * mtu);
  bench.ack({.refused = {0}, .backoff = 15});
  CHECK(fsns(bench.ack({.received = {1}, .refused = {0}, .backoff = 15})) == "0:2");
}

TEST_CASE("an RNR-Cancel restarts its tag, and does nothing if that is not held") {
  Bench bench(two_tags());
  bench.post({}, 1);
  CHECK(cancel(bench).empty());
  bench.ack({.refused = {0}, .backoff = 15});
  CHECK(cancel(bench, 1).empty());
  CHECK(fsns(cancel(bench)) == "0:1");
}

TEST_CASE("BRNRs end in an error after the retries or the time limit") {
  for (const bool by_time : {false, true}) {
    Setup setup = one_flow();
    if (by_time) setup.profile.brnr_limit = 20us;
    Bench bench(setup);
    if (!by_time) bench.connection.attributes().rnr_retry = 2;
    bench.post({}, 1);
    for (int fsn = 0; fsn < 3; ++fsn) {
      CHECK(bench.completed().empty());
      bench.ack({.cumulative = fsn - 1, .refused = {fsn}, .backoff = 1});
      bench.wait(10us);
    }
    CHECK(bench.last().status == Status::rnr_retry_exceeded);
  }
}

TEST_CASE("a probe that is turned away for its flow is sent again") {
  Bench bench({.profile = {.fast_start_burst = 1}});
  bench.post({}, 1);
  bench.ack({.refused = {0}, .backoff = 1});
  REQUIRE(fsns(bench.wait(10us)) == "1:0");
  CHECK(fsns(bench.ack({.flow = 1, .cumulative = 0, .status = AckStatus::flow_unsupported})) == "0:1");
}

TEST_CASE("a QP that is not ready sends an HRNR, and one RNR-Cancel when it is") {
  Bench bench({.profile = {.hrnr_backoff = 1280us}, .connects = false, .tags = 2});
  CHECK(bench.answer({.fsn = 5, .tag = 1, .msn = 9}) == wire::Ack{.tag = 1,
                                                                  .cumulative{5},
                                                                  .max{5},
                                                                  .status = AckStatus::hrnr,
                                                                  .backoff = 8,
                                                                  .cdmsn{9},
                                                                  .timestamp = 1});
  bench.give({.fsn = 6});
  CHECK(bench.counters.hrnr_sent == 2);
  bench.connect();
  const Packets packets = bench.drain();
  REQUIRE(packets.size() == 1);
  CHECK(packets[0].base.opcode == Opcode::rnr_cancel);
  CHECK(packets[0].cancel.tag == 0);
}

TEST_CASE("an HRNR holds every tag until its backoff ends or one RNR-Cancel comes") {
  for (const bool is_cancelled : {false, true}) {
    Bench bench(two_tags());
    bench.write(1);
    bench.ack({.cumulative = 0, .status = AckStatus::hrnr, .backoff = 8});
    CHECK(bench.write(1, 1).empty());
    CHECK(bench.wait(1279us).empty());
    CHECK(fsns(is_cancelled ? cancel(bench) : bench.wait(1us)) == "0:0R 0:1");
    CHECK(bench.counters.hrnr_received == 1);
  }
}

TEST_CASE("acks and responses go on while requests are held") {
  for (const Reply& refusal : {Reply{.cumulative = 0, .status = AckStatus::hrnr, .backoff = 15},
                               Reply{.refused = {0}, .backoff = 15}}) {
    Bench bench(one_flow());
    bench.post({}, 1);
    bench.ack(refusal);
    const Packets packets = bench.give({.opcode = Opcode::read, .reth = whole(bench.buffer(4))});
    REQUIRE(packets.size() == 2);
    CHECK(packets[1].base.opcode == Opcode::read_response);
  }
}

TEST_CASE("an HRNR that finds the window full does not hold responses back") {
  Bench bench(one_flow(2));
  bench.write(2);
  bench.ack({.cumulative = 0, .status = AckStatus::hrnr, .backoff = 15});
  CHECK(fsns(bench.give({.opcode = Opcode::read, .reth = whole(bench.buffer(4))})) == "0:2");
}

TEST_CASE("HRNRs end in an error after their time limit") {
  Bench bench({.profile = {.hrnr_limit = 100ms}});
  bench.write(1);
  for (int i = 0; i < 10; ++i) {
    CHECK(bench.completed().empty());
    bench.ack({.cumulative = 0, .status = AckStatus::hrnr, .backoff = 11});
    bench.wait(10240us);
  }
  CHECK(bench.last().status == Status::retry_exceeded);
}

TEST_CASE("a flow that is silent while another draws HRNRs still finds a new path") {
  Bench bench({.profile = {.fast_start_burst = 1}});
  const uint16_t port = bench.write(2).at(0).route.entropy;
  bench.ack({.flow = 1, .cumulative = 0, .status = AckStatus::hrnr, .backoff = 13});
  CHECK(bench.wait(41ms).at(0).route.entropy != port);
}

TEST_CASE("a QP that waits for a receive says so") {
  Bench bench;
  bench.post({}, 8);
  bench.ack({.refused = {0}, .backoff = 15});
  struct Nowhere final : Output {
    Unsealed reserve(const wire::Route&, uint32_t, size_t, bool) override { return {}; }
    Ticket commit() override { return 0; }
  } nowhere;
  bench.connection.serve(bench.now, nowhere, {});
  CHECK(bench.connection.sender().limit(bench.now + 1s) == Limit::rnr);
}

}  // namespace metaroce::protocol::test
