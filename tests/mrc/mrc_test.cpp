// MRC under the virtual clock. Its packets are held to the specification by `metaroce check mrc`.
#include "tools/sim/mrc.hpp"

#include <cstring>
#include <set>

#include "tests/sim/seeds.hpp"
#include "tests/wire/hex.hpp"
#include "tools/sim/workload.hpp"

namespace metaroce::sim::test {
namespace {

using namespace std::chrono_literals;
using core::Status;

void require(bool holds, const char* otherwise) {
  if (!holds) throw std::logic_error(otherwise);
}

// A QP from host 0 to host 1, with real memory at both ends.
struct Ends {
  static constexpr size_t size = 64 << 10;

  struct Watched : Program {
    using Program::Program;
    void complete(const core::Completion& completion) override {
      Program::complete(completion);
      if (on_completion) on_completion(completion);
    }
    std::function<void(const core::Completion&)> on_completion;
  };

  explicit Ends(MrcCluster& cluster) : requester(cluster, 0, writer), responder(cluster, 1, reader) {
    for (size_t i = 0; i < size; i += 8) {
      const uint64_t word = cluster.fabric.random.next();
      std::memcpy(&source.bytes[i], &word, 8);
    }
    requester.connect(responder);
    responder.connect(requester);
  }

  void write(uint64_t from, uint64_t to, uint32_t length, bool has_immediate = false) {
    core::SendWork work{{.id = posted,
                         .remote_address = Region::address + to,
                         .remote_key = target.key,
                         .immediate = posted,
                         .operation = core::Operation::write,
                         .has_immediate = has_immediate}};
    ++posted;
    work.list.add({Region::address + from, length, source.key});
    requester.post_write(work);
  }
  std::vector<Status> statuses() const {
    std::vector<Status> all(writer.completions.size());
    std::ranges::transform(writer.completions, all.begin(), &core::Completion::status);
    return all;
  }

  Regions regions;
  Region& source = regions.add(size);
  Region& target = regions.add(size);
  Watched writer{regions};
  Watched reader{regions};
  MrcQp requester;
  MrcQp responder;
  uint32_t posted = 0;
};

Topology rough_topology(Random& random) {
  const Link link{.mbps = random.pick<uint64_t>({400, 10'000}),
                  .delay = random.pick<Duration>({2us, 50us, 1ms}),
                  .queue = random.pick<Duration>({300us, 5ms}),
                  .mark_after = random.pick<Duration>({100us, 1s}),
                  .trim_after = random.pick<Duration>({200us, 1s}),
                  .loss = random.pick({0.0, 0.01, 0.05}),
                  .corruption = random.pick({0.0, 0.005}),
                  .duplication = random.pick({0.0, 0.05}),
                  .reordering = random.pick({0.0, 0.3}),
                  .straggle = random.pick<Duration>({100us, 3ms})};
  return {.planes = random.pick({1U, 3U}),
          .hosts_per_leaf = 1,
          .spines = random.pick({1U, 4U}),
          .down = link,
          .trunk = link};
}

// Writes that overlap, some with an immediate, must leave the memory as if each had come whole and in turn.
void run_rough_stream(uint64_t seed) {
  Random random(seed);
  Fabric fabric(rough_topology(random), seed);
  MrcCluster cluster(fabric, {.reaction = random.pick<Duration>({0us, 20us})});
  cluster.mtu = random.pick({256U, 1024U, 4096U});
  cluster.first_psn = mrc::Psn{} - static_cast<int64_t>(random.below(2000));
  cluster.profile.mrc_mpr = random.pick({1U, 16U});
  cluster.profile.mrc_immediates = random.pick({1U, 32U});
  cluster.attributes.timeout = 67ms;
  const bool is_foreign = random.chance(0.3);
  if (is_foreign) cluster.terms.peer = mrc::Terms::Peer::foreign;
  if (random.chance(0.2)) cluster.hosts[1].nic().reorder_pool.limit = 1 << 20;
  Ends ends(cluster);

  struct Posted {
    uint64_t from, to;
    uint32_t length;
  };
  std::vector<Posted> writes;
  std::vector<std::byte> model(Ends::size);
  size_t applied = 0;
  const auto check_until = [&](size_t end) {
    for (; applied < end; ++applied) {
      const auto [from, to, length] = writes[applied];
      std::memcpy(&model[to], &ends.source.bytes[from], length);
    }
    require(std::memcmp(model.data(), ends.target.bytes.data(), Ends::size) == 0, "the memory is wrong");
  };
  ends.reader.on_completion = [&](const core::Completion& completion) {
    require(completion.status == Status::success && completion.immediate >= applied,
            "an immediate is out of turn");
    require(completion.length == writes[completion.immediate].length, "an immediate has the wrong length");
    check_until(completion.immediate + 1);
  };

  constexpr size_t count = 120;
  size_t immediates = 0;
  while (writes.size() < count) {
    const auto length = static_cast<uint32_t>(random.below(random.pick({2U, 5000U, 30'000U})));
    const Posted& write = writes.emplace_back(
        Posted{random.below(Ends::size - length), random.below(Ends::size - length), length});
    const bool has_immediate = random.chance(0.3);
    if (has_immediate) {
      const auto post = [&ends, id = immediates++] { ends.responder.post_receive(id); };
      is_foreign || random.chance(0.9) ? post() : fabric.clock.after(random.up_to(20ms), post);
    }
    ends.write(write.from, write.to, length, has_immediate);
    if (random.chance(0.1)) fabric.clock.run_for(random.up_to(2ms));
    if (random.chance(0.01)) cluster.hosts[random.below(2)].stall(random.up_to(30ms));
    if (random.chance(0.01) && fabric.topology().planes > 1) fabric.set_dead(1, true);
  }
  fabric.clock.run_for(60s);

  require(ends.statuses() == std::vector(count, Status::success), "not all Writes have succeeded");
  for (size_t i = 0; i < count; ++i) require(ends.writer.completions[i].id == i, "a Write is out of turn");
  require(ends.reader.completions.size() == immediates, "an immediate is missing");
  check_until(count);
  require(cluster.hosts[1].nic().reorder_pool.used() == 0, "packets are left in the pool");
  require(ends.requester.connection().demand().deadline == core::never, "an idle QP has a timer");
  require(ends.requester.connection().sender().in_flight() == 0, "an idle QP has packets in flight");
}

// Like ib_write_bw from host 0 to host 1.
class Stream {
 public:
  explicit Stream(const Topology& topology, uint64_t seed = 1)
      : fabric(topology, seed), cluster(fabric, {.send_mbps = 10'000, .reaction = 10us}) {
    program_.on_completion = [this](const core::Completion& completion) {
      require(completion.status == Status::success, "a Write has failed");
      ++done_;
      longest_gap = std::max(longest_gap, fabric.clock.now() - std::exchange(last_, fabric.clock.now()));
      fabric.clock.after({}, [this] { write(); });
    };
    cluster.hosts[0].nic().link_gbps = 0;
    requester.connect(responder_);
    responder_.connect(requester);
    for (int i = 0; i < 128; ++i) write();
    mbps(100ms);
  }

  double mbps(Duration time) {
    done_ = 0;
    longest_gap = {};
    fabric.clock.run_for(time);
    return done_ * 8000.0 * size / static_cast<double>(time.count());
  }

  Fabric fabric;
  MrcCluster cluster;
  Duration longest_gap{0};

 private:
  static constexpr uint32_t size = 64 << 10;

  void write() {
    core::SendWork work{{.operation = core::Operation::write}};
    work.list.add({.length = size});
    requester.post_write(work);
  }

  BlankProgram program_;
  MrcQp responder_{cluster, 1, program_};
  uint32_t done_ = 0;
  Time last_ = fabric.clock.now();

 public:
  MrcQp requester{cluster, 0, program_};
};

// As in the lab.
const Link shaped{.mbps = 400, .delay = 20us, .queue = 10ms, .burst = 5ms};
const Topology four_paths{.hosts_per_leaf = 1, .spines = 4, .trunk = shaped};

class NoLink final : public link::Transmitter {
 public:
  virtual ~NoLink() = default;
  link::Buffer take(const link::Destination& /*to*/, size_t /*stride*/) override { return {}; }
  void send(const link::Batch& /*batch*/) override {}
};

}  // namespace

TEST_CASE("MRC keeps RC's order through loss, reordering, duplicates, damage and trimming") {
  for_seeds(300, run_rough_stream);
}

TEST_CASE("a packet's iCRC passes, whatever its IPv4 ID, and no damaged copy does") {
  // An ACK with the ID 0xbeef, as the compliance suite seals it.
  auto packet = wire::test::from_hex("d100ffff 00010203 0000004d 1f000005 207e89df");
  const wire::Path path{*wire::Address::parse("10.0.18.1"), *wire::Address::parse("10.0.17.1")};
  NoLink link;
  protection::Icrc icrc(link, {.trimmed_dscps = {44, 45}});
  core::Counters counters;
  const auto passes = [&] { return icrc.open({{path, 50000}, packet, packet.size()}, counters).size() == 1; };
  CHECK(passes());
  for (size_t bit = 0; bit < 8 * packet.size(); ++bit) {
    packet[bit / 8] ^= std::byte{1} << bit % 8;
    CHECK(passes() == (bit / 8 == 4));  // Switches may change that byte.
    packet[bit / 8] ^= std::byte{1} << bit % 8;
  }
  CHECK(counters.drop_bad_icrc == 8 * (packet.size() - 1));
}

TEST_CASE("an MRC Write that fails does so in its turn, and flushes those after it") {
  Fabric fabric({.down = {.loss = 0.2, .reordering = 0.5, .straggle = 100us}});
  MrcCluster cluster(fabric);
  Ends ends(cluster);
  ends.write(0, 0, 20'000);
  Status expected = Status::remote_access;
  SECTION("beyond the peer's region") { ends.write(0, Ends::size - 9000, 10'000); }
  SECTION("beyond its own") {
    ends.write(Ends::size - 9000, 30'000, 10'000);
    expected = Status::local_protection;
  }
  ends.write(0, 40'000, 100);
  fabric.clock.run_for(10s);
  CHECK(ends.statuses() == std::vector{Status::success, expected, Status::flushed});
  CHECK(ends.target.stored == 20'000);
  CHECK(ends.responder.connection().failure().has_value() == (expected == Status::remote_access));
}

TEST_CASE("an MRC immediate with no receive waits only between two ends of ours") {
  Fabric fabric({});
  MrcCluster cluster(fabric);
  Status expected = Status::success;
  SECTION("with endless retries") {}
  SECTION("with two retries") {
    cluster.attributes.rnr_retry = 2;
    expected = Status::rnr_retry_exceeded;
  }
  SECTION("with another peer") {
    cluster.terms.peer = mrc::Terms::Peer::foreign;
    expected = Status::remote_operation;
  }
  Ends ends(cluster);
  ends.write(0, 0, 5000, true);
  fabric.clock.run_for(20s);
  CHECK(ends.reader.completions.empty());
  ends.responder.post_receive(7);
  fabric.clock.run_for(1ms);
  CHECK(ends.statuses() == std::vector{expected});
}

TEST_CASE("MRC's timeouts are linear, then double, and then give up") {
  Fabric fabric({});
  MrcCluster cluster(fabric);
  cluster.attributes = {.timeout = 40ms, .retry_count = 2};
  cluster.profile.mrc_backoffs = 3;
  std::vector<int64_t> sent_at;
  fabric.tap = [&](wire::Bytes packet, const wire::Route&) {
    if (mrc::is_write(static_cast<mrc::Opcode>(packet[0]))) sent_at.push_back(fabric.clock.elapsed() / 1ms);
    return false;
  };
  Ends ends(cluster);
  ends.write(0, 0, 100);
  fabric.clock.run_for(169ms);
  CHECK(sent_at == std::vector<int64_t>{0, 10, 20, 30, 50, 90});
  CHECK(ends.statuses().empty());
  fabric.clock.run_for(2ms);
  CHECK(ends.statuses() == std::vector{Status::retry_exceeded});
}

TEST_CASE("an MRC Write succeeds though its acks are lost on four paths and the responder's QP then ends") {
  Fabric fabric({});
  MrcCluster cluster(fabric);
  int data_to_pass = 1;
  std::set<uint16_t> dead_entropies;
  fabric.tap = [&](wire::Bytes, const wire::Route& route) {
    if (Fabric::host_of(route.path.local) == 0) return data_to_pass-- > 0;
    if (dead_entropies.size() < 4) dead_entropies.insert(route.entropy);
    return !dead_entropies.contains(route.entropy);
  };
  Ends ends(cluster);
  ends.write(0, 0, 100);
  fabric.clock.run_for(1ms);
  REQUIRE(ends.target.stored == 100);
  REQUIRE(ends.statuses().empty());

  ends.responder.connection().hurry();
  ends.responder.post_receive(0);  // Has it served.
  fabric.clock.run_for(1ms);
  CHECK(ends.statuses() == std::vector{Status::success});
}

TEST_CASE("MRC places a packet that overtakes, but for the end of a Write and what follows it") {
  Fabric fabric({});
  MrcCluster cluster(fabric);
  cluster.profile.rc_ordering = GENERATE(true, false);
  fabric.tap = [](wire::Bytes packet, const wire::Route&) {
    return !mrc::is_write(static_cast<mrc::Opcode>(packet[0])) || packet[11] != std::byte{1};
  };
  Ends ends(cluster);
  ends.write(0, 0, 4 * 4096);
  ends.write(0, 20'000, 4096);
  fabric.clock.run_for(1ms);
  CHECK(ends.target.stored == (cluster.profile.rc_ordering ? 2 : 4) * 4096);
  CHECK(ends.statuses().empty());
}

TEST_CASE("NSCC opens a window of one packet though each transport ACK overtakes its SACK") {
  Fabric fabric({.urgent_dscp = 46});
  MrcCluster cluster(fabric);
  cluster.profile.fast_start_window = 1;
  Ends ends(cluster);
  ends.write(0, 0, Ends::size);
  fabric.clock.run_for(1ms);
  CHECK(ends.statuses() == std::vector{Status::success});
  CHECK(ends.requester.connection().sender().nscc().packets() > 1);
}

TEST_CASE("one MRC QP fills four ECMP paths, however its entropy values fall", "[rate]") {
  for (uint64_t seed = 1; seed <= 4; ++seed) CHECK(Stream(four_paths, seed).mbps(300ms) > 0.85 * 1600);
}

TEST_CASE("one MRC QP fills eight planes", "[rate]") {
  CHECK(Stream({.planes = 8, .down = shaped}).mbps(200ms) > 0.93 * 3200);
}

TEST_CASE("MRC fills a link that loses 1% each way, and resends little else", "[rate]") {
  Stream stream({.down = {.mbps = 500, .delay = 20us, .queue = 9ms, .burst = 4ms, .loss = 0.01}});
  CHECK(stream.mbps(1s) > 0.9 * 500);
  CHECK(stream.requester.counters.resent < stream.requester.counters.data_sent / 50);
}

TEST_CASE("MRC retires the entropy values of a dead path, and probes bring them back", "[rate]") {
  Stream stream(four_paths);
  const auto set_dead = [&](bool is_dead) {
    for (const uint32_t host : {0, 1}) stream.fabric.trunk(host, 2).is_dead = is_dead;
  };
  set_dead(true);
  stream.mbps(100ms);
  CHECK(stream.longest_gap < 20ms);
  const core::Counters& counters = stream.requester.counters;
  const uint64_t resent = counters.resent;
  CHECK(stream.mbps(200ms) > 0.85 * 1200);
  CHECK(counters.resent - resent < 20);
  CHECK(counters.mrc_entropies_retired > counters.mrc_entropies_restored);
  set_dead(false);
  stream.mbps(50ms);
  CHECK(stream.mbps(200ms) > 0.85 * 1600);
  CHECK(counters.mrc_entropies_retired == counters.mrc_entropies_restored);
}

TEST_CASE("NSCC holds a marking queue near its target", "[rate]") {
  Stream stream({.down = {.mbps = 1000, .delay = 20us, .queue = 20ms, .mark_after = 500us}});
  CHECK(stream.mbps(300ms) > 930);
  CHECK(stream.requester.connection().sender().rtt().smoothed < 2ms);
  CHECK(stream.requester.counters.resent == 0);
}

TEST_CASE("MRC gives a slow plane no more than it can carry", "[rate]") {
  Stream stream({.planes = 4, .down = shaped});
  stream.fabric.down(1, 1).mbps = 100;
  stream.mbps(100ms);
  CHECK(stream.mbps(300ms) > 0.93 * 1300);
}

TEST_CASE("MRC keeps eight planes busy that have no burst to make up for a pause", "[rate]") {
  Stream stream({.planes = 8, .down = {.mbps = 400, .delay = 20us, .queue = 10ms}});
  stream.mbps(100ms);
  CHECK(stream.mbps(200ms) > 0.95 * 3200);
}

TEST_CASE("NSCC takes a lasting rise in the round trip for a new route", "[rate]") {
  Stream stream({.down = {.mbps = 400, .delay = 20us, .queue = 9ms}});
  stream.fabric.down(1).delay = 10ms;
  stream.mbps(1500ms);
  CHECK(stream.mbps(300ms) > 0.9 * 400);
}

TEST_CASE("in a 16-way incast, trimming shortens the slowest Write, and retires no path", "[rate]") {
  const auto slowest = [](Duration trim_after) {
    Fabric fabric(
        {.hosts = 17, .down = {.mbps = 10'000, .delay = 5us, .queue = 100us, .trim_after = trim_after}});
    MrcCluster cluster(fabric);
    const Outcome outcome = run({Workload::Pattern::incast, 128 << 10}, fabric, cluster);
    CHECK(outcome.failed_share == 0);
    const core::Counters counters = cluster.counters();
    CHECK((counters.mrc_trimmed != 0) == (counters.mrc_entropies_retired == 0));
    return outcome.percentile(100);
  };
  CHECK(slowest(90us) < slowest(Duration::max()) * 3 / 4);
}

}  // namespace metaroce::sim::test
