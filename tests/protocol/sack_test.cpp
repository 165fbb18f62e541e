// Which acks the sender believes, and what it resends for them (§4.2.3, §4.6).
#include "tests/protocol/bench.hpp"
#include "tests/support/catch.hpp"

namespace metaroce::protocol::test {

TEST_CASE("a hole is resent once, under its FSN, and nothing beyond the max FSN is") {
  Bench bench(one_flow());
  bench.write(10);
  bench.now += 10us;
  const Packets resent = bench.ack({.cumulative = 1, .received = {3}});
  CHECK(fsns(resent) == "0:2R");
  CHECK(asks(resent) == "1");
  CHECK(resent.at(0).data.meth.posn == 2);
  CHECK(resent.at(0).data.meth.timestamp == timestamp(bench.now));
  CHECK(fsns(bench.ack({.cumulative = 1, .received = {3, 4}, .rtt = 10us})).empty());
  CHECK(fsns(bench.ack({.cumulative = 1, .received = {3, 4, 7}, .rtt = 10us})) == "0:5R 0:6R");
  CHECK(bench.counters.resent == 3);
  CHECK(bench.counters.resent_by_sack == 3);
}

TEST_CASE("the delayed mode tolerates a share of the window") {
  Setup setup = one_flow(8);
  setup.profile.sack_mode = SackMode::delayed;
  setup.profile.sack_tolerance = 0.5;
  Bench bench(setup);
  bench.write(8);
  CHECK(fsns(bench.ack({.received = {1, 2, 3, 4}})).empty());
  CHECK(fsns(bench.ack({.received = {1, 2, 3, 4, 5}})) == "0:0R");
}

TEST_CASE("with selective resends off, a timeout resends only what is missing") {
  Setup setup = one_flow();
  setup.profile.sack_mode = SackMode::off;
  setup.profile.rto_burst = 0;
  Bench bench(setup);
  bench.write(4);
  CHECK(fsns(bench.ack({.received = {1, 3}})).empty());
  CHECK(fsns(bench.wait(1ms)) == "0:0RT 0:2RT");
}

TEST_CASE("a selectively acknowledged packet leaves the window") {
  Setup setup = one_flow(4);
  setup.profile.sack_mode = SackMode::off;
  Bench bench(setup);
  bench.write(99);
  CHECK(fsns(bench.ack({.received = {1, 2}})) == "0:4 0:5");
}

TEST_CASE("a flow sends no more than an ack can describe") {
  Setup setup = one_flow(200);
  setup.profile.sack_mode = SackMode::off;
  Bench bench(setup);
  bench.write(999);
  Reply reply;
  for (int fsn = 1; fsn < 200; ++fsn) reply.received.push_back(fsn);
  CHECK(bench.ack(reply).size() == 55);
}

TEST_CASE("an ack is discarded on six grounds, and nothing of it is applied") {
  Bench bench(one_flow());
  bench.write(1);
  bench.write(1);
  bench.now += 10us;
  bench.ack({.cumulative = 0});
  const auto is_discarded = [&](Reply reply, const uint64_t& counter) {
    const uint64_t before = counter;
    reply.hint = 7;
    bench.ack(reply);
    return counter == before + 1 && bench.completed() == "0" && bench.window().rate_hint() == 0;
  };
  CHECK(is_discarded({.cumulative = 0}, bench.counters.acks_stale));
  CHECK(is_discarded({.cumulative = 2}, bench.counters.acks_bad_cumulative));
  CHECK(is_discarded({.cumulative = 1, .max = 2}, bench.counters.acks_bad_max));
  CHECK(is_discarded({.cumulative = 1, .max = 0}, bench.counters.acks_bad_max));
  CHECK(is_discarded({.cumulative = 1, .cdmsn = 2}, bench.counters.acks_bad_cdmsn));
  CHECK(is_discarded({.cumulative = 1, .rtt = 2001ms}, bench.counters.acks_too_old));
  bench.ack({.cumulative = 1, .rtt = 1999ms});
  CHECK(bench.completed() == "0 1");
}

TEST_CASE("without its floor, the limit on an ack's age is the specification's") {
  Setup setup = one_flow();
  setup.profile.ack_age_floor = {};
  setup.profile.max_ack_age = 10;
  Bench bench(setup);
  bench.write(2);
  bench.ack({.cumulative = 0, .rtt = 10us});
  bench.ack({.cumulative = 1, .rtt = 151us});
  CHECK(bench.completed().empty());
  bench.ack({.cumulative = 1, .rtt = 149us});
  CHECK(bench.completed() == "0");
}

TEST_CASE("the cumulative FSN counts in an ack without its vectors") {
  for (const AckStatus status : {AckStatus::out_of_order, AckStatus::brnr}) {
    Bench bench(one_flow());
    bench.write(1);
    bench.write(2);
    bench.ack({.cumulative = 0, .max = 2, .status = status});
    CHECK(bench.completed() == "0");
  }
}

TEST_CASE("the CDMSN completes a message whose own ack was lost, and no later one") {
  Bench bench({.profile = {.fast_start_burst = 1}});
  for (int flow = 0; flow < 3; ++flow) CHECK(bench.write(1).at(0).base.flow == flow);
  bench.ack({.flow = 2, .cumulative = 0, .cdmsn = 0});
  CHECK(bench.completed() == "0");
  bench.ack({.flow = 1, .cumulative = 0, .cdmsn = 2});
  CHECK(bench.completed() == "0 1 2");
  CHECK(fsns(bench.wait(1s)).empty());
  CHECK_FALSE(bench.has_failed());
}

TEST_CASE("the CDMSN completes an empty write, whose late response is still acknowledged") {
  Bench bench(one_flow());
  bench.post({.operation = Operation::write}, 0);
  bench.write(1);
  bench.ack({.cumulative = 1, .cdmsn = 1});
  CHECK(bench.completed() == "0 1");
  CHECK(bench.answer({.opcode = Opcode::read_response}).cumulative.value == 0);
  CHECK(bench.counters.drop_stray_response == 0);
}

TEST_CASE("the CDMSN completes no read, and nothing that was refused") {
  for (const bool reads : {true, false}) {
    Bench bench({.profile = {.fast_start_burst = 1}});
    bench.post({.operation = reads ? Operation::read : Operation::send}, 1);
    bench.write(1);
    if (!reads) bench.ack({.refused = {0}, .backoff = 20});
    bench.ack({.flow = 1, .cumulative = 0, .cdmsn = 1});
    CHECK(bench.completed().empty());
  }
}

}  // namespace metaroce::protocol::test
