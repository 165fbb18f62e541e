// What a programmable controller sees and sets (§6.2).
#include "tests/protocol/bench.hpp"
#include "tests/support/catch.hpp"

namespace metaroce::protocol::test {

namespace {

std::function<void(metaroce_cc_qp&)> script;
const metaroce_cc scripted{METAROCE_CC_VERSION, "scripted", [](metaroce_cc_qp* qp) { script(*qp); }};

const Setup two_flows{.profile = {.fast_start_window = 8, .tx_flows = 2, .tail_probe = false},
                      .controller = &scripted};

}  // namespace

TEST_CASE("a controller reads the signals of the QP and of each flow, cleared on reading") {
  Bench bench(two_flows);
  metaroce_cc_qp qp{};
  metaroce_cc_flow flow{};
  script = [&](metaroce_cc_qp& signals) {
    qp = signals;
    flow = *signals.flows[1];
  };
  bench.write(100);
  const Time first = bench.now += 100us;
  bench.ack({.flow = 1, .received = {1, 2}, .marks = 2, .hint = 9});
  using Values = std::vector<uint64_t>;
  CHECK(Values{qp.window, qp.in_flight, qp.rate_hint_gbps, qp.window_max, qp.backlog, qp.flow_count} ==
        Values{6, 5, 9, 329, 92, 2});
  CHECK(Values{qp.min_rtt_ns, qp.srtt_ns, qp.mdev_ns, qp.previous_ns} == Values{100'000, 100'000, 50'000, 0});
  CHECK(Values{qp.events.delivered, qp.events.marked, qp.events.lost, qp.events.timed_out} ==
        Values{2, 2, 1, 0});
  CHECK(Values{flow.window, flow.in_flight, flow.srtt_ns, flow.mdev_ns} == Values{2, 1, 100'000, 50'000});
  CHECK(Values{flow.events.delivered, flow.events.marked, flow.events.lost} == Values{2, 2, 1});

  bench.wait(1ms);
  bench.ack({.cumulative = 0, .rtt = 200us});
  CHECK(Values{qp.events.delivered, qp.events.marked, flow.events.timed_out, qp.min_rtt_ns} ==
        Values{1, 0, 1, 200'000});
  CHECK(qp.events.timed_out == 1);
  CHECK(Time(Duration(qp.previous_ns)) == first);
  CHECK(Time(Duration(qp.now_ns)) == bench.now);
}

TEST_CASE("a controller sets the baseline's parameters, or turns it off") {
  Bench bench(two_flows);
  script = [](metaroce_cc_qp& qp) {
    CHECK(qp.parameters->beta == 0.5);
    *qp.parameters = {.gamma = 2, .omega_ns = 8 * mtu * 50};
  };
  bench.write(100);
  bench.ack({.cumulative = 0, .rtt = 8ns * mtu});
  bench.ack({.cumulative = 3, .marks = 2, .hint = 1, .rtt = 8ns * mtu});
  bench.ack({.flow = 1, .received = {3}, .rtt = 8ns * mtu});
  CHECK(bench.windows() == "4 4");
  CHECK(bench.window().limit() == 102);
}

TEST_CASE("a controller sets windows, within their bounds") {
  const auto windows = [](const std::function<void(metaroce_cc_qp&)>& setter) {
    Bench bench(two_flows);
    script = setter;
    bench.write(100);
    bench.ack({.cumulative = 0});
    return bench.windows();
  };
  CHECK(windows([](metaroce_cc_qp& qp) { qp.window = 20; }) == "10 10");
  CHECK(windows([](metaroce_cc_qp& qp) { qp.flows[1]->window = 9; }) == "4 9");
  CHECK(windows([](metaroce_cc_qp& qp) { qp.window = UINT32_MAX; }) == "128 128");
  CHECK(windows([](metaroce_cc_qp& qp) { qp.flows[0]->window = qp.flows[1]->window = 0; }) == "1");
}

TEST_CASE("a controller's rate limit paces the QP") {
  Bench bench(two_flows);
  script = [](metaroce_cc_qp& qp) {
    qp.window = 200;
    qp.parameters->rate_limit_bps = 8 * (mtu + 56) * 10'000;
  };
  bench.write(100);
  bench.ack({.cumulative = 0});
  CHECK(bench.wait(900us).size() == 9);
}

TEST_CASE("a controller keeps state for the QP, and counters for the NIC") {
  Bench bench(two_flows);
  script = [](metaroce_cc_qp& qp) { qp.counters[63] = qp.state[METAROCE_CC_STATE_WORDS - 1] += 5; };
  bench.ack_each(bench.ack_each(bench.write(100), 100us), 100us);
  CHECK(bench.nic.controller_counters[63] == 10);
}

}  // namespace metaroce::protocol::test
