// Several ports for one QP (§7.5).
#include "tests/protocol/bench.hpp"
#include "tests/support/catch.hpp"

namespace metaroce::protocol::test {

namespace {

uint32_t plane_of(const Seen& packet) { return packet.route.path.local.bytes[13]; }

// One bit for each plane that carries data.
unsigned planes_of(const Packets& packets) {
  unsigned planes = 0;
  for (const Seen& packet : packets)
    planes |= packet.base.opcode == Opcode::write ? 1U << plane_of(packet) : 0;
  return planes;
}

const Setup four{.profile = {.tail_probe = false}, .planes = 4};

}  // namespace

TEST_CASE("fast start goes round the planes, and flows share them evenly") {
  Bench bench(four);
  const Packets packets = bench.write(32);
  CHECK(fsns({packets.begin(), packets.begin() + 5}) == "0:0 1:0 2:0 3:0 0:1");
  CHECK(packets.back().base.flow == 7);
  for (const Seen& packet : packets)
    CHECK(packet.route.path == path((plane_of(packets[0]) + packet.base.flow) % 4));
}

TEST_CASE("QPs begin on different planes, and fail over evenly") {
  Nic nic;
  std::array<int, 4> homes{};
  std::array<int, 4> refuges{};
  const std::array paths{path(0), path(1), path(2), path(3)};
  for (uint32_t number = 0; number < 1200; ++number) {
    Context context{.nic = nic, .number = number, .peer = number + 1};
    Peer peer;
    Planes planes(context, paths, true, peer);
    ++homes[planes.home(0)];
    planes.set_local_ports(0b1110);
    ++refuges[planes.fail_over(0)];
  }
  for (const int count : homes) CHECK(std::abs(count - 300) < 60);
  for (size_t plane = 1; plane < 4; ++plane) CHECK(std::abs(refuges[plane] - 400) < 60);
}

TEST_CASE("failover keeps the end of the path that still works") {
  Nic nic;
  Context context{.nic = nic};
  std::vector<wire::Path> mesh;
  mesh.reserve(4);
  for (uint32_t i = 0; i < 4; ++i) mesh.push_back({path(i / 2).local, path(i % 2).remote});
  Peer peer;
  Planes planes(context, mesh, false, peer);
  for (int i = 0; i < 4; ++i) CHECK(planes.fail_over(0) == 1);
  planes.set_local_ports(0b1100);
  for (int i = 0; i < 4; ++i) CHECK(planes.fail_over(0) == 2);
}

TEST_CASE("a port that is down or drained sends no data, still receives, and is reported") {
  Bench bench(four);
  bench.connection.set_local_ports(0b1110);
  CHECK(planes_of(bench.write(32)) == 0b1110);
  bench.receive();
  CHECK(bench.answer({.size = 1}).active_ports == 0b1110);
  CHECK(bench.completed() == "2");
}

TEST_CASE("a flow leaves a port that goes down, with its ID and its FSNs") {
  Bench bench(four);
  const uint32_t home = plane_of(bench.write(1).at(0));
  bench.connection.set_local_ports(~(1U << home));
  const Packets resent = bench.wait(30ms);
  CHECK(fsns(resent) == "0:0RT");
  CHECK(plane_of(resent.at(0)) != home);
}

TEST_CASE("the peer's port is left at once, and taken back after the debounce") {
  Bench bench({.profile = {.port_debounce = 2ms, .tail_probe = false}, .planes = 4});
  Packets flight = bench.ack_each(bench.write(999), 500us, {.ports = 0b1011});
  CHECK(planes_of(flight) == 0b1011);
  for (int round = 0; round < 3; ++round) {
    flight = bench.ack_each(flight, 500us, {.ports = 0b1111});
    CHECK(planes_of(flight) == 0b1011);
  }
  CHECK(planes_of(bench.ack_each(flight, 500us, {.ports = 0b1111})) == 0b1111);
}

TEST_CASE("a plane that was only late is back with its first ack") {
  Bench bench({.profile = {.port_migration_limit = 0}, .planes = 4});
  const uint32_t home = plane_of(bench.write(1).at(0));
  bench.wait(30ms);
  REQUIRE_FALSE(bench.connection.planes().is_working(home));
  bench.give({{Opcode::ack, 0, own_qp, peer_qp}, wire::Ack{}}, home);
  CHECK(bench.connection.planes().is_working(home));
}

TEST_CASE("timeouts try other source ports up to the limit, and then another plane") {
  for (const uint32_t limit : {0, 2}) {
    Bench bench({.profile = {.port_migration_limit = limit}, .planes = 4});
    const uint32_t home = plane_of(bench.write(1).at(0));
    for (uint32_t i = 0; i < limit; ++i) CHECK(planes_of(bench.wait(30ms)) == 1U << home);
    CHECK(plane_of(bench.wait(30ms).at(0)) != home);
    CHECK(bench.counters.plane_failures == 1);
  }
}

}  // namespace metaroce::protocol::test
