#include "transport/engine/engine.hpp"

#include "tests/engine/stub.hpp"
#include "tests/support/catch.hpp"
#include "transport/protection/plain.hpp"

namespace metaroce::engine::test {
namespace {

using namespace std::chrono_literals;

// Its protocol has a destination QP and nothing else. QP 9 belongs to another engine.
struct Rig final : link::Transmitter, Strays {
  link::Buffer take(const link::Destination& /*to*/, size_t /*stride*/) override { return {}; }
  void send(const link::Batch& /*batch*/) override {}
  bool pass_on(const link::Batch& packets) override {
    const bool is_another = packets.bytes[3] == std::byte{9};
    passed_on += is_another ? packets.count() : 0;
    return is_another;
  }
  void answer(const core::Arrival& arrival, core::Output& /*output*/) override {
    answered += arrival.packets.size();
  }

  void receive(const std::vector<uint8_t>& qps) {
    std::vector<std::byte> bytes(4 * qps.size());
    for (size_t i = 0; i < qps.size(); ++i) bytes[4 * i + 3] = std::byte{qps[i]};
    engine.receive({.bytes = bytes, .stride = 4}, {});
  }

  protection::Plain none{false};
  Port port{*this, none};
  Engine engine{{.qp_offset = 0}, port, *this, 16};
  size_t passed_on = 0;
  size_t answered = 0;
};

}  // namespace

TEST_CASE("a batch is split among its QPs, and each gets its run in one call") {
  Rig rig;
  Stub one, two;
  rig.engine.add(1, one);
  rig.engine.add(2, two);
  rig.receive({1, 1, 1, 2, 9, 9, 7, 1});
  rig.receive(std::vector<uint8_t>(100, 2));
  CHECK(one.arrivals == std::vector<size_t>{3, 1});
  CHECK(two.arrivals == std::vector<size_t>{1, 64, 36});
  CHECK(rig.passed_on == 2);
  CHECK(rig.answered == 1);
  CHECK(rig.engine.census().senders == 2);

  rig.engine.remove(one);
  rig.receive({1});
  CHECK(rig.answered == 2);
}

TEST_CASE("a timer waits while older packets are unread, and follows a deadline that moves") {
  Rig rig;
  Stub qp;
  rig.engine.add(1, qp);
  qp.wants.deadline = Time(10ms);
  rig.engine.touch(qp);
  rig.engine.settle({});
  rig.engine.expire(Time(9ms), Time(50ms));
  CHECK(qp.expiries == 0);

  qp.wants.deadline = Time(30ms);
  rig.engine.expire(Time(20ms), Time(50ms));
  rig.engine.settle(Time(50ms));
  CHECK(qp.expiries == 0);
  rig.engine.expire(Time(50ms), Time(50ms));
  CHECK(qp.expiries == 1);
}

}  // namespace metaroce::engine::test
