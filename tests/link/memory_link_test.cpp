#include "transport/link/memory/memory_link.hpp"

#include <sys/mman.h>

#include "tests/link/support.hpp"
#include "transport/link/memory/ring.hpp"

namespace metaroce::link::test {
namespace {

struct Neighbours {
  Neighbours() { connect(); }

  std::unique_ptr<Link> open(const Slot& slot) const {
    auto link = with_memory_link(std::make_unique<UdpLink>(slot, group.port(), 1), slot);
    link->set_snapshot(std::make_shared<netdev::Snapshot>(netdev::Snapshot::take()));
    return link;
  }
  // As the worker does it.
  std::vector<Received> arrivals() const {
    std::vector<Received> packets;
    while (!reader->may_sleep() || readable(reader->descriptor(), 0)) {
      for (const Batch& batch : reader->receive())
        batch.for_each(
            [&](wire::Bytes bytes) { packets.push_back({batch.route, {bytes.begin(), bytes.end()}}); });
    }
    return packets;
  }
  void connect() const {
    send(*writer, route, {packet(qp)});
    REQUIRE(readable(reader->descriptor()));
    arrivals();
  }
  bool carries_by_memory() const {
    const uint64_t before = writer->counters().tx_by_memory;
    send(*writer, route, {packet(qp, 100, 5)});
    const auto packets = arrivals();
    return packets.size() == 1 && packets[0].bytes == packet(qp, 100, 5) &&
           writer->counters().tx_by_memory > before;
  }
  blkcnt_t blocks() const {
    struct stat status{};
    fstat(group.memory_file(), &status);
    return status.st_blocks;
  }

  static constexpr uint32_t qp = 1 << 16;
  PortGroup group{free_port()};
  Slot first = group.claim().value(), second = group.claim().value();
  std::unique_ptr<Link> writer = open(first), reader = open(second);
  wire::Route route{{address("127.0.0.1"), address("127.0.0.1"), 1}, 7, 12};
};

}  // namespace

TEST_CASE("packets for a slot of the same host go through memory, and wake a reader only if it sleeps") {
  const Neighbours pair;
  for (size_t round = 0; round < 300; ++round) {
    const std::vector packets(1 + round % 20, packet(pair.qp, 40 + 13 * round, round));
    send(*pair.writer, pair.route, packets);
    REQUIRE(readable(pair.reader->descriptor()));
    const auto arrived = pair.arrivals();
    REQUIRE(arrived.size() == packets.size());
    CHECK((arrived.back().bytes == packets.back() && arrived.back().route == pair.route));
  }
  CHECK(pair.writer->counters().tx_by_memory + 1 == pair.writer->counters().tx_packets);

  send(*pair.writer, pair.route, {packet(pair.qp)});
  CHECK(pair.reader->receive().size() == 1);
  send(*pair.writer, pair.route, {packet(pair.qp)});
  CHECK(!readable(pair.reader->descriptor(), 0));
  CHECK(!pair.reader->may_sleep());
}

TEST_CASE("a ring whose reader has stopped marks packets, and then drops them") {
  const Neighbours pair;
  for (int i = 0; i < 1000; ++i) send(*pair.writer, pair.route, {packet(pair.qp, 4096, i)});
  const auto packets = pair.arrivals();
  CHECK(packets.size() + pair.writer->counters().tx_dropped == 1000);
  CHECK(packets.size() < 1000);
  for (size_t i = 0; i < packets.size(); ++i) CHECK((packets[i].bytes == packet(pair.qp, 4096, i)));
  CHECK(packets.front().route.ecn == wire::Ecn::ect0);
  CHECK(packets.back().route.ecn == wire::Ecn::congestion);
  CHECK(pair.carries_by_memory());
}

TEST_CASE("either end of a ring may be replaced") {
  Neighbours pair;
  if (GENERATE(true, false)) {
    pair.writer = pair.open(pair.first);
  } else {
    ++pair.group.statuses()[1].life;
    pair.reader = pair.open(pair.second);
  }
  pair.connect();
  CHECK(pair.carries_by_memory());
}

TEST_CASE("scribbling on a ring loses packets, and no more") {
  const Neighbours pair;
  constexpr size_t size = 80 << 10;
  const os::SharedMemory ring(pair.group.memory_file(), size, 2 * Ring::spacing);
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    send(*pair.writer, pair.route, {packet(pair.qp, 64)});
    for (int i = 0; i < 8; ++i)
      ring.data()[i == 0 ? random() % 256 : size - 1 - random() % 16384] = std::byte(random());
    for (const Received& each : pair.arrivals()) REQUIRE(each.bytes.size() < 65536);
  }
  // The engine's resends follow. If they get nowhere the QPs fail, and the ring falls idle.
  for (int i = 0; i < 2; ++i) pair.writer->trim();
  pair.connect();
  CHECK(pair.carries_by_memory());
}

TEST_CASE("an idle ring gives its memory back") {
  const Neighbours pair;
  const blkcnt_t before = pair.blocks();
  for (int i = 0; i < 100; ++i) send(*pair.writer, pair.route, {packet(pair.qp, 4096)});
  CHECK(pair.arrivals().size() == 100);
  CHECK(pair.blocks() > before);
  CHECK(pair.writer->trim());
  CHECK(!pair.writer->trim());
  CHECK(!pair.reader->trim());
  CHECK(pair.blocks() <= before);
}

}  // namespace metaroce::link::test
