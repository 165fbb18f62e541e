#include <netinet/udp.h>

#include <numeric>
#include <set>

#include "tests/link/support.hpp"
#include "transport/os/system.hpp"

namespace metaroce::link::test {
namespace {

bool has_ipv6_loopback() {
  const auto loopback = SocketAddress::of(address("::1"), 0);
  return bind(open_udp_socket().get(), &loopback.any, loopback.size()) == 0;
}

// Sends packets of these sizes, and checks that exactly they arrive.
std::vector<Received> exchange(Link& link, const wire::Route& route, const std::vector<size_t>& sizes) {
  std::vector<Bytes> packets(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i) packets[i] = packet(0, sizes[i], i);
  send(link, route, packets);
  auto received = receive(link, sizes.size());
  REQUIRE(received.size() == sizes.size());
  std::ranges::sort(received, {}, [](const Received& each) { return each.bytes.back(); });
  for (size_t i = 0; i < sizes.size(); ++i) REQUIRE((received[i].bytes == packet(0, sizes[i], i)));
  return received;
}

uint16_t source_port(Loop& loop, uint16_t entropy) {
  loop.route.entropy = entropy;
  return exchange(*loop.link, loop.route, {32})[0].route.entropy;
}

int socket_with_port(uint16_t port) {
  const auto all = open_descriptors();
  return *std::ranges::find(all, port, bound_port);
}

TEST_CASE("A packet arrives with its route") {
  Loop loop;
  std::vector<wire::Path> paths{{address("127.0.0.2"), address("127.0.0.3"), 1}};
  if (has_ipv6_loopback()) paths.push_back({address("::1"), address("::1"), 1});
  for (const wire::Path& path : paths) {
    for (const auto ecn : {wire::Ecn::ect0, wire::Ecn::congestion, wire::Ecn::not_capable}) {
      for (const Received& got : exchange(*loop.link, {path, 0, 46, ecn}, {100, 100})) {
        CHECK((got.route == wire::Route{{path.remote, path.local, 1}, got.route.entropy, 46, ecn}));
      }
    }
  }
}

TEST_CASE("A slot works where the kernel has no IPv6") {
  const uint16_t port = free_port();
  const os::Fd socket = open_udp_socket(AF_INET);
  prepare_to_receive(socket.get());
  REQUIRE(bind_port(socket.get(), port));
  const auto link = std::make_unique<UdpLink>(Slot{0, socket.get()}, port, 1);
  const wire::Route got =
      exchange(*link, {{address("127.0.0.2"), address("127.0.0.3"), 1}, 0, 24}, {64})[0].route;
  CHECK((got == wire::Route{{address("127.0.0.3"), address("127.0.0.2"), 1}, got.entropy, 24}));
}

TEST_CASE("Packets leave in as few calls as their sizes allow") {
  const auto calls_for = [](const std::vector<size_t>& sizes) {
    Loop loop;
    exchange(*loop.link, loop.route, sizes);
    const Counters counters = loop.link->counters();
    CHECK(counters.tx_packets == sizes.size());
    CHECK(counters.rx_packets == sizes.size());
    CHECK(counters.tx_bytes == std::accumulate(sizes.begin(), sizes.end(), size_t{0}));
    CHECK(counters.rx_bytes == counters.tx_bytes);
    return counters.tx_calls;
  };
  CHECK(calls_for({1000, 1000, 400}) == 1);
  CHECK(calls_for({1000, 400, 400}) == 2);
  CHECK(calls_for({400, 1000, 1000}) == 2);
  CHECK(calls_for(std::vector<size_t>(30, 4148)) == 2);
  CHECK(calls_for(std::vector<size_t>(129, 60)) == 3);
}

TEST_CASE("Only what is committed is sent") {
  Loop loop;
  Batcher batcher(*loop.link);
  batcher.reserve({loop.route}, 500);
  batcher.flush();
  batcher.reserve({loop.route}, 20);
  exchange(*loop.link, loop.route, {100, 100});
  CHECK(loop.link->receive().empty());
}

TEST_CASE("Packets for different processes do not share a batch") {
  Loop loop;
  const auto other = std::make_unique<UdpLink>(loop.group.claim().value(), loop.group.port(), 1);
  const auto to = [](uint32_t qp) { return packet(qp, 100, qp); };
  send(*loop.link, loop.route, {to(1), to(2), to(0x10001), to(0x10002), to(3)});
  CHECK(receive(*loop.link, 3).size() == 3);
  const auto theirs = receive(*other, 2);
  CHECK(std::ranges::count(theirs, packet(0x10001, 100, 1), &Received::bytes) == 1);
  CHECK(loop.link->counters().tx_calls == 3);
}

TEST_CASE("Entropy picks a port from a bounded pool") {
  Loop loop(8);
  std::set<uint16_t> ports;
  for (uint16_t entropy = 100; entropy < 108; ++entropy) ports.insert(source_port(loop, entropy));
  CHECK(ports.size() == 8);
  CHECK(*ports.begin() >= 49152);
  CHECK(source_port(loop, 108) == source_port(loop, 100));
}

TEST_CASE("A source socket queues nothing") {
  Loop loop;
  const uint16_t port = source_port(loop, 0);
  send_raw(open_udp_socket().get(), port, packet(0));
  source_port(loop, 0);
  CHECK(!readable(socket_with_port(port), 0));
}

TEST_CASE("Packets still leave when descriptors run out") {
  Loop unused;
  Loop used;
  const uint16_t port = source_port(used, 0);
  {
    const NoDescriptorsLeft none;
    used.route.entropy = 1;
    for (Loop* loop : {&used, &unused}) {
      send(*loop->link, loop->route, {packet(0)});
    }
  }
  CHECK(receive(*used.link, 1).at(0).route.entropy == port);
  CHECK(receive(*unused.link, 1).at(0).route.entropy == unused.group.port());
}

TEST_CASE("Packets leave one by one where the kernel will not segment") {
  Loop loop;
  REQUIRE(os::set_option(socket_with_port(source_port(loop, 0)), SOL_SOCKET, SO_NO_CHECK, 1));
  exchange(*loop.link, loop.route, {500, 500, 100});
  const uint64_t calls = loop.link->counters().tx_calls;
  exchange(*loop.link, loop.route, {500, 500, 100});
  CHECK(loop.link->counters().tx_calls == calls + 1);
  CHECK(loop.link->counters().tx_dropped == 0);
}

TEST_CASE("A zero UDP checksum is accepted over IPv6") {
  if (!has_ipv6_loopback()) return;
  Loop loop;
  const os::Fd sender = open_udp_socket();
  REQUIRE(os::set_option(sender.get(), IPPROTO_UDP, UDP_NO_CHECK6_TX, 1));
  send_raw(sender.get(), loop.group.port(), packet(0), "::1");
  CHECK(receive(*loop.link, 1).size() == 1);
}

TEST_CASE("What is refused or overflows is counted") {
  Loop loop;
  send(*loop.link, loop.route, {packet(0, 65530)});
  CHECK(loop.link->counters().tx_dropped == 1);
  CHECK(loop.link->counters().tx_too_large == 1);

  os::set_option(loop.slot.socket, SOL_SOCKET, SO_RCVBUF, 1);
  for (int i = 0; i < 20; ++i) send(*loop.link, loop.route, {packet(0, 40000)});
  CHECK(loop.link->counters().rx_overflow > 0);
}

TEST_CASE("A packet that is handed on arrives as if it had come straight, but only once") {
  Loop loop;
  const auto owner = std::make_unique<UdpLink>(loop.group.claim().value(), loop.group.port(), 1);
  const wire::Route route{{address("fd00::1"), address("fd00::2"), 7}, 50000, 24, wire::Ecn::congestion};
  const Bytes bytes = packet(0x10001, 8244, 0x5a);
  loop.link->hand_on(route, bytes);
  CHECK(loop.link->counters().rx_handed_on == 1);

  REQUIRE(readable(owner->descriptor()));
  const Batch batch = owner->receive().front();
  CHECK((batch.route == route));
  CHECK(std::ranges::equal(batch.bytes, bytes));
  CHECK(batch.stride == bytes.size());
  owner->hand_on(batch.route, batch.bytes);
  CHECK(owner->counters().rx_handed_on == 0);
}

TEST_CASE("Only a member of the group can hand a packet on") {
  Loop loop;
  loop.link->hand_on({{address("fd00::1"), address("fd00::2"), 7}}, packet(0));
  REQUIRE(readable(loop.slot.socket));
  Bytes wrapped(1000);
  wrapped.resize(recv(loop.slot.socket, wrapped.data(), wrapped.size(), 0));
  send_raw(open_udp_socket().get(), loop.group.port(), wrapped);
  const Received got = receive(*loop.link, 1).at(0);
  CHECK((got.bytes == wrapped));
  CHECK((got.route.path.remote == address("127.0.0.1")));
}

}  // namespace
}  // namespace metaroce::link::test
