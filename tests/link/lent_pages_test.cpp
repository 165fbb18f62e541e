// The receiver here reads late, so its socket still holds the very pages that the sender wrote.
#include <set>

#include "tests/link/support.hpp"
#include "transport/os/system.hpp"

namespace metaroce::link::test {
namespace {

constexpr size_t lent_stride = 4096, lent_packets = 5;

Buffer send_tracked(Link& link, const wire::Route& route, uint8_t fill) {
  const Buffer buffer = link.take({route, 0, true}, lent_stride);
  for (size_t i = 0; i < lent_packets; ++i)
    std::ranges::copy(packet(1, lent_stride, fill), &buffer.bytes[i * lent_stride]);
  link.send({route, buffer.bytes.first(lent_packets * lent_stride), lent_stride});
  return buffer;
}

void expect_batch(const std::vector<Received>& packets, size_t index, uint8_t fill) {
  for (size_t i = 0; i < lent_packets; ++i)
    CHECK((packets.at(index * lent_packets + i).bytes == packet(1, lent_stride, fill)));
}

}  // namespace

TEST_CASE("a buffer is written again only when all of its packets have arrived", "[lending]") {
  const Loop loop;
  // Buffers rest between uses, and the socket connects on the way.
  const auto comes_again = [&](const Buffer& buffer) {
    for (int i = 0; i < 200; ++i) {
      const Buffer next = send_tracked(*loop.link, loop.route, 3);
      expect_batch(receive(*loop.link, lent_packets), 0, 3);
      loop.link->arrived(next.ticket, lent_packets);
      if (next.bytes.data() == buffer.bytes.data()) return true;
    }
    return false;
  };
  for (int round = 0; round < 3; ++round) {
    const uint64_t lent = loop.link->counters().tx_lent;
    const Buffer first = send_tracked(*loop.link, loop.route, 1);
    const bool was_copied = loop.link->counters().tx_lent == lent;
    loop.link->arrived(first.ticket, lent_packets - 1);
    loop.link->arrived(send_tracked(*loop.link, loop.route, 2).ticket, lent_packets);
    const auto packets = receive(*loop.link, 2 * lent_packets);
    expect_batch(packets, 0, 1);
    expect_batch(packets, 1, 2);
    CHECK(comes_again(first) == was_copied);
    loop.link->arrived(first.ticket, 1);
    CHECK(comes_again(first));
  }
}

TEST_CASE("a duplicate that outlives its ack never shows the bytes of another peer", "[lending]") {
  const Loop loop;
  loop.link->arrived(send_tracked(*loop.link, loop.route, 1).ticket, lent_packets);
  wire::Route elsewhere = loop.route;
  elsewhere.path.remote = address("127.0.0.2");
  const bool is_other_host = GENERATE(true, false);
  const Destination other =
      is_other_host ? Destination{elsewhere, 0, true} : Destination{loop.route, 1 << 16, true};
  for (int i = 0; i < 3000; ++i) {
    Destination to = other;
    to.receiver += i << 16;
    std::ranges::fill(loop.link->take(to, lent_stride).bytes, std::byte{9});
  }
  expect_batch(receive(*loop.link, lent_packets), 0, 1);
}

TEST_CASE("buffers whose packets were lost are bounded, and all are given back when idle", "[lending]") {
  const Loop loop;
  std::set<std::byte*> buffers;
  for (int i = 0; i < 2000; ++i) {
    buffers.insert(send_tracked(*loop.link, loop.route, i).bytes.data());
    expect_batch(receive(*loop.link, lent_packets), 0, i);
  }
  CHECK(buffers.size() * LentPages::chunk_size <= 32 << 20);
  send_tracked(*loop.link, loop.route, 7);
  loop.link->trim();
  CHECK(!loop.link->trim());
  std::ranges::fill(loop.link->take({loop.route, 0, true}, lent_stride).bytes, std::byte{9});
  expect_batch(receive(*loop.link, lent_packets), 0, 7);
}

TEST_CASE("MSG_ZEROCOPY is given up where the kernel copies after all", "[lending]") {
  const Loop loop(1);
  constexpr int batches = 100;
  for (int i = 0; i < batches; ++i) {
    loop.link->arrived(send_tracked(*loop.link, loop.route, i).ticket, lent_packets);
    expect_batch(receive(*loop.link, lent_packets), 0, i);
  }
  const uint64_t lent = loop.link->counters().tx_lent / lent_packets;
  CHECK(lent > 0);
  CHECK((lent == batches) == os::kernel_is_at_least("6.5"));
}

TEST_CASE("batches go the cheaper way, also once that has changed, whatever a few of them cost") {
  LendOrCopy choice;
  for (const bool lending_is_cheaper : {false, true}) {
    uint32_t cheap = 0;
    for (uint32_t batch = 0; batch < 2 * LendOrCopy::period; ++batch) {
      const bool is_cheap = choice.lends() == lending_is_cheaper;
      cheap += is_cheap && batch >= LendOrCopy::period;
      choice.count(!is_cheap ? 1.2F : batch % 10 == 0 ? 1000 : 1);
    }
    CHECK(cheap == LendOrCopy::period - LendOrCopy::trial);
  }
}

TEST_CASE("a socket that has connected to one route still serves others", "[lending]") {
  const Loop loop(1);
  wire::Route other{{address("127.0.0.3"), address("127.0.0.2"), 1}, 0, 10, wire::Ecn::ect1};
  for (int i = 0; i < 100; ++i) {
    const wire::Route& route = i % 10 == 9 ? other : loop.route;
    // A long single packet follows a batch of short ones.
    const std::vector packets(i % 2 == 0 ? 3 : 1, packet(1, i % 2 == 0 ? 100 : 1000));
    send(*loop.link, route, packets);
    const Received last = receive(*loop.link, packets.size()).at(packets.size() - 1);
    CHECK(last.bytes == packets.back());
    CHECK(last.route.path.remote == route.path.local);
    CHECK(last.route.path.local == route.path.remote);
    CHECK(std::pair(last.route.dscp, last.route.ecn) == std::pair(route.dscp, route.ecn));
  }
}

}  // namespace metaroce::link::test
