// A SUCCESS must be true whatever else happens to an RC QP: resets, unequal MTUs, a third host, lost memory.
#include <algorithm>
#include <cstring>

#include "tests/sim/seeds.hpp"
#include "tests/sim/world.hpp"
#include "transport/protection/mcrc.hpp"

namespace metaroce::sim::test {
namespace hazards {

using namespace std::chrono_literals;
using core::Operation;
using core::Status;

Topology faulty(uint64_t seed, uint32_t planes = 1) {
  Random random(seed);
  Topology topology{.hosts = 3, .planes = planes};
  topology.up.mbps = topology.down.mbps = 10'000;
  topology.up.loss = random.pick({0.0, 0.05});
  topology.up.duplication = random.pick({0.0, 0.3});
  topology.up.reordering = random.pick({0.0, 0.3});
  topology.up.straggle = random.pick<Duration>({50us, 5ms, 50ms});
  return topology;
}

struct Side {
  Side(Fabric& fabric, uint32_t number) : host(fabric, number) {}

  void connect(Side& peer, uint32_t mtu = 1024, uint32_t planes = UINT32_MAX) {
    tag.requester.start_at({}, {});
    tag.responder.start_at({}, {});
    host.connect(connection, peer.host, peer.connection.context().number, mtu, nullptr, planes);
  }
  Region& filled(size_t size, uint8_t value) {
    Region& region = regions.add(size);
    std::memset(region.bytes.data(), value, size);
    return region;
  }
  void post(Operation operation, const Region& local, const Region& remote) {
    core::SendWork work{{.id = posted++,
                         .remote_address = Region::address,
                         .remote_key = remote.key,
                         .operation = operation}};
    work.list.add(local.segment());
    host.post_send(connection, tag, work);
  }
  void receive(const Region& buffer) {
    core::ReceiveWork work{.id = buffer.key};
    work.list.add(buffer.segment());
    host.post_receive(connection, tag, work);
  }

  Host host;
  Regions regions;
  Program program{regions};
  protocol::Connection& connection = host.create(true, {});
  protocol::Tag& tag = connection.add_tag(0, program);
  uint64_t posted = 0;
};

// Messages from `a` to `b`, each with bytes of its own.
struct Pair {
  struct Message {
    Operation operation;
    Region* local;
    Region* remote;

    bool has_arrived() const {
      return local->bytes.size() <= remote->bytes.size() &&
             std::memcmp(local->bytes.data(), remote->bytes.data(), local->bytes.size()) == 0;
    }
  };

  explicit Pair(uint64_t seed, uint32_t planes = 1) : fabric(faulty(seed, planes), seed) {
    if (is_replay()) trace(fabric);
  }

  Message& prepare(Operation operation, size_t size, size_t room) {
    const uint8_t value = messages.size() % 255 + 1;
    const bool is_read = operation == Operation::read;
    Message& message = messages.emplace_back(
        Message{operation, &a.filled(size, is_read ? 0 : value), &b.filled(room, is_read ? value : 0)});
    if (operation == Operation::send) b.receive(*message.remote);
    return message;
  }
  void prepare_some(uint64_t count) {
    for (; count != 0; --count) {
      const size_t size = random.between(1, 5000);
      prepare(random.pick({Operation::send, Operation::write, Operation::read}), size, size);
    }
  }
  void post() {
    while (a.posted < messages.size())
      a.post(messages[a.posted].operation, *messages[a.posted].local, *messages[a.posted].remote);
  }
  void finish() {
    while (fabric.clock.step()) expect(fabric.clock.elapsed() < 10min, "the run does not end");
  }
  // Returns how many requests have succeeded.
  size_t check() const {
    for (const core::Completion& completion : b.program.completions) {
      const auto message =
          std::ranges::find(messages, completion.id, [](const Message& m) { return m.remote->key; });
      if (completion.status != Status::success) continue;
      expect(completion.length == message->local->bytes.size() && message->has_arrived(),
             "a receive succeeded with wrong bytes");
    }
    size_t successes = 0;
    for (const core::Completion& completion : a.program.completions) {
      if (completion.status != Status::success) continue;
      expect(messages[completion.id].has_arrived(), "a request succeeded whose bytes did not arrive");
      ++successes;
    }
    return successes;
  }

  Fabric fabric;
  Random& random = fabric.random;
  Side a{fabric, 0};
  Side b{fabric, 1};
  std::deque<Message> messages;
};

void run_lives(uint64_t seed) {
  Pair pair(seed);
  auto& [fabric, random, a, b, messages] = pair;
  for (int life = 0; life < 12; ++life) {
    // The requester may be back, and sending, while the responder is still in its last life.
    const bool is_ahead = life != 0 && random.chance(0.3);
    const size_t first = messages.size();
    const size_t completed = a.program.completions.size();
    a.host.reset(a.connection);
    if (is_ahead) {
      a.connect(b);
      const Pair::Message& early = pair.prepare(Operation::write, 100, 100);
      pair.post();
      fabric.clock.run_for(random.up_to(2ms));
      expect(early.remote->stored == 0, "a write reached an earlier life of its peer");
    }
    b.host.reset(b.connection);
    for (size_t i = 0; i < first; ++i)
      messages[i].remote->on_store = [](size_t, size_t) {
        expect(false, "a packet outlived its QP's reset");
      };
    fabric.clock.run_for(random.up_to(100us));
    b.connect(a);
    if (!is_ahead) a.connect(b);

    pair.prepare_some(random.between(1, 20));
    pair.post();
    while (a.program.completions.size() == completed) expect(fabric.clock.step(), "a life never began");
    fabric.clock.run_for(random.pick<Duration>({0us, 20us, 1ms}));
    expect(pair.check() == a.program.completions.size(), "a request failed");
  }
  pair.finish();
  expect(pair.check() == a.program.completions.size(), "a request failed");
  expect(a.program.completions.back().id + 1 == messages.size(), "the last life did not finish");
}

void run_unequal_mtus(uint64_t seed) {
  Pair pair(seed);
  Random& random = pair.random;
  const std::array mtus{random.pick({256U, 1024U, 4096U}), random.pick({256U, 1024U, 4096U})};
  pair.a.connect(pair.b, mtus[0]);
  pair.b.connect(pair.a, mtus[1]);
  bool all_fit = mtus[0] == mtus[1];
  for (uint64_t left = random.between(1, 3); left != 0; --left) {
    const size_t size = random.pick<size_t>(
        {random.between(1, 9000), size_t{256} << random.below(6), 256 * random.between(1, 20)});
    const Operation operation =
        random.pick({Operation::send, Operation::send, Operation::write, Operation::read});
    const size_t room =
        operation != Operation::send
            ? size
            : random.pick<size_t>({size, size, 16384, random.between(1, size), std::bit_floor(size)});
    all_fit &= room >= size;
    pair.prepare(operation, size, room);
  }
  pair.post();
  pair.finish();
  expect(pair.a.program.completions.size() == pair.messages.size(), "a request never completed");
  expect(pair.check() == pair.messages.size() || !all_fit, "a message failed that fitted");
}

void run_third_host(uint64_t seed) {
  Pair pair(seed);
  pair.a.connect(pair.b);
  pair.b.connect(pair.a);
  // It repeats the requester's data packets, with other bytes.
  pair.fabric.tap = [&](wire::Bytes bytes, const wire::Route& route) {
    if (Fabric::host_of(route.path.local) != 0 || bytes.size() < 100) return true;
    std::vector forged(bytes.begin(), bytes.end());
    forged[90] = std::byte{0};
    protection::seal(forged);
    pair.fabric.send(forged, {Fabric::path(2, 1, 0)});
    return true;
  };
  pair.prepare_some(20);
  pair.post();
  pair.finish();
  expect(pair.check() == 20, "a request failed");
  expect(pair.b.host.counters().drop_source_address != 0, "nothing was counted");
}

void run_unknown_plane(uint64_t seed) {
  Pair pair(seed, 2);
  pair.a.connect(pair.b);
  pair.b.connect(pair.a, 1024, 1);
  for (int round = 0; round < 2; ++round) {
    const uint64_t refused = pair.b.host.counters().drop_source_address;
    pair.prepare_some(200);
    pair.post();
    pair.finish();
    expect(round == 0 || pair.b.host.counters().drop_source_address == refused,
           "the second plane was never confirmed");
  }
  expect(pair.check() == 400, "a request failed");
}

void run_unmapping(uint64_t seed) {
  Pair pair(seed);
  pair.a.connect(pair.b);
  pair.b.connect(pair.a);
  pair.prepare_some(20);
  for (const Pair::Message& message : pair.messages) message.remote->is_relaxed = pair.random.chance(0.3);
  pair.post();
  pair.fabric.clock.run_for(pair.random.up_to(pair.random.pick<Duration>({50us, 2ms})));
  const Pair::Message& victim = pair.messages[pair.random.below(20)];
  pair.random.pick({victim.local, victim.remote, victim.remote})->is_mapped = false;
  pair.finish();
  expect(pair.a.program.completions.size() == 20, "a request never completed");
  pair.check();
}

}  // namespace hazards

TEST_CASE("no packet of one life of a QP has an effect on another") { for_seeds(200, hazards::run_lives); }

TEST_CASE("with unequal MTUs or a short receive, a message arrives whole or fails") {
  for_seeds(2000, hazards::run_unequal_mtus);
}

TEST_CASE("a responder that has the hello follows its requester's MTU") {
  const auto [own, peers] = GENERATE(std::pair(1024U, 4096U), std::pair(4096U, 256U));
  hazards::Pair pair(1);
  for (Link& link : pair.fabric.links(0)) link = {};
  pair.a.connect(pair.b, own);
  pair.b.connect(pair.a, peers);
  for (const auto operation : {core::Operation::send, core::Operation::write, core::Operation::read})
    pair.prepare(operation, 8192, 9000);
  pair.post();
  pair.finish();
  CHECK(pair.check() == 3);
}

TEST_CASE("an HRNR from a QP that is between its lives does not bind its peer to the wrong one") {
  hazards::Pair pair(1);
  pair.b.connect(pair.a);
  pair.b.host.reset(pair.b.connection);
  pair.a.connect(pair.b);
  pair.prepare(core::Operation::write, 100, 100);
  pair.post();
  pair.fabric.clock.run_for(std::chrono::milliseconds(100));
  pair.b.connect(pair.a);
  pair.finish();
  CHECK(pair.check() == 1);
}

TEST_CASE("a message of more than 65,536 packets arrives, and is split for a peer that is not ours") {
  const bool is_ours = GENERATE(true, false);
  const auto operation = GENERATE(core::Operation::write, core::Operation::read, core::Operation::send);
  hazards::Pair pair(1);
  for (Link& link : pair.fabric.links(0)) link = {.loss = 0.001};
  pair.fabric.tap = [=](wire::Bytes bytes, const wire::Route&) {
    return is_ours || wire::Opcode(bytes[0]) != wire::Opcode::control;
  };
  pair.a.connect(pair.b, 256);
  pair.b.connect(pair.a, 256);
  const size_t size = 256 * 65536 + 1000;
  const auto& message = pair.prepare(operation, size, size);
  (operation == core::Operation::read ? message.remote : message.local)->bytes.back() = std::byte{7};
  pair.post();
  pair.finish();
  REQUIRE(pair.a.program.completions.size() == 1);
  CHECK(pair.check() == (is_ours || operation != core::Operation::send ? 1 : 0));
}

TEST_CASE("an RC QP takes nothing from a third host") { for_seeds(100, hazards::run_third_host); }

TEST_CASE("an RC QP confirms its peer's other address through the one that it knows") {
  for_seeds(30, hazards::run_unknown_plane);
}

TEST_CASE("no request succeeds whose memory was unmapped before its bytes arrived") {
  for_seeds(1000, hazards::run_unmapping);
}

}  // namespace metaroce::sim::test
