// Control packets (§8.7).
#include "tests/protocol/bench.hpp"
#include "tests/support/catch.hpp"

namespace metaroce::protocol::test {

namespace {

Seen ping(Bench& bench, uint16_t flow, uint8_t tag) {
  const std::vector payload(8, std::byte{5});
  return bench
      .give({{Opcode::control, flow, own_qp, 77},
             wire::Control{.id = 3, .timestamp = 4, .echo = {.tag = tag}, .payload = payload}})
      .at(0);
}

}  // namespace

TEST_CASE("an echo comes back with its id, time and payload") {
  Bench bench({.profile = {.rx_flows = 8}});
  const Seen reply = ping(bench, 2, 0);
  CHECK(reply.base == wire::Base{Opcode::control, 2, 77, own_qp});
  CHECK(reply.control.type == wire::ControlType::echo_reply);
  CHECK(reply.control.id == 3);
  CHECK(reply.control.timestamp == 4);
  CHECK(reply.control.echo == wire::Echo{.flows = 8});
  CHECK(reply.payload == std::vector(8, std::byte{5}));
}

TEST_CASE("an echo reply says what is wrong") {
  Bench bench({.profile = {.rx_flows = 8}, .connects = false});
  CHECK(ping(bench, 0, 0).control.echo.error == wire::EchoError::unknown_qp);
  bench.connect();
  CHECK(ping(bench, 0, 1).control.echo.error == wire::EchoError::unknown_tag);
  CHECK(ping(bench, 8, 0).control.echo.error == wire::EchoError::flow_unsupported);
}

TEST_CASE("a control packet of an unknown type is dropped") {
  Bench bench;
  CHECK(bench.give({{Opcode::control, 0, own_qp, peer_qp}, wire::Control{.type = wire::ControlType{9}}})
            .empty());
  CHECK(bench.counters.drop_unknown_control == 1);
}

}  // namespace metaroce::protocol::test
