#include "tests/sim/world.hpp"

#include <cstdio>

#include "transport/protection/mcrc.hpp"

namespace metaroce::sim::test {
namespace {

using namespace std::chrono_literals;
using Source = protocol::ReceiveQueue::Source;

Topology random_topology(Random& random) {
  Topology topology{
      .planes = random.pick({1U, 1U, 2U, 4U}), .hosts_per_leaf = 1, .spines = random.pick({1U, 4U})};
  Link& link = topology.trunk;
  link.mbps = random.pick({400, 10'000, 100'000});
  link.delay = random.pick<Duration>({1us, 1us, 20us, 500us, 10ms});
  if (random.chance(0.3)) link.queue = time_to_send(random.between(10'000, 200'000), link.mbps);
  if (random.chance(0.3)) link.mark_after = time_to_send(random.below(50'000), link.mbps);
  link.loss = random.pick({0.0, 0.0, 0.005, 0.05, 0.1});
  link.corruption = random.pick({0.0, 0.0, 0.01});
  link.duplication = random.pick({0.0, 0.0, 0.01, 0.2});
  link.reordering = random.pick({0.0, 0.0, 0.02, 0.5});
  link.straggle = random.pick<Duration>({5us, 200us, 5ms});
  return topology;
}

HostOptions random_host(Random& random) {
  return {.receive_mbps = random.pick({0U, 1000U, 100'000U}),
          .turn = random.pick({1U, 16U, 256U}),
          .reaction = random.pick<Duration>({0us, 2us, 50us})};
}

}  // namespace

core::Profile random_profile(Random& random) {
  core::Profile profile;
  const double odds = random.pick({0.0, 0.1, 0.4});
  const auto vary = [&]<class T>(T& setting, std::initializer_list<std::type_identity_t<T>> choices) {
    if (random.chance(odds)) setting = random.pick(choices);
  };
  vary(profile.controller, {"baseline"});
  vary(profile.delay_target, {5us, 10ms});
  vary(profile.epsilon, {2, 100});
  vary(profile.beta, {0.125, 1});
  vary(profile.lambda, {0.125});
  vary(profile.qwnd_min, {2, 40});
  vary(profile.fwnd_max, {1, 3, 64, 256});
  vary(profile.skip_high_rtt, {false});
  vary(profile.fast_start_burst, {1, 16, 100});
  vary(profile.fast_start_window, {1, 1024});
  vary(profile.fast_start_idle, {10us, 1ms});
  vary(profile.rate_limit_mbps, {100});
  vary(profile.omega, {0us});
  vary(profile.fwnd_floor, {0, 8});
  vary(profile.tx_flows, {1, 2, 64});
  vary(profile.rx_flows, {1, 3});
  vary(profile.entropy_retries, {2});
  vary(profile.port_migration_limit, {0, 3});
  vary(profile.rto_min, {10us, 5ms});
  vary(profile.rho, {0us});
  vary(profile.rto_burst, {0, 5});
  vary(profile.rto_resend, {core::RtoResend::last});
  vary(profile.tail_probe, {false});
  vary(profile.sack_mode, {core::SackMode::delayed, core::SackMode::off});
  vary(profile.ack_small_window, {0, 257});
  vary(profile.brnr_backoff, {10us, 20ms});
  vary(profile.responder_reads, {1, 4});
  vary(profile.send_last, {false});
  return profile;
}

World::World(uint64_t seed, Size size, bool is_traced)
    : random_(seed), fabric_(random_topology(random_), ~seed) {
  if (is_traced) trace(fabric_);
  const uint32_t mtu = random_.pick({256U, 1024U, 2048U, 4096U, 8192U});
  const uint32_t longest = size == Size::long_lived ? 8 : mtu * random_.pick({1U, 4U, 4U, 80U});
  for (uint32_t i = 0; i < 2; ++i) {
    Machine& machine = machines_.emplace_back(fabric_, i, random_host(random_));
    for (uint64_t receives = random_.between(1, 8); receives != 0; --receives) machine.replenish(longest);
  }
  for (uint64_t qps = size == Size::varied ? random_.between(1, 2) : 1; qps != 0; --qps) {
    add_qp(size, mtu, longest);
  }
  add_outages();
  for (Machine& machine : machines_)
    machine.host.nic().reorder_pool.limit = random_.pick<size_t>({0, 64 << 10, 64 << 20, 64 << 20});
}

void World::add_qp(Size size, uint32_t mtu, uint32_t longest) {
  const bool is_varied = size == Size::varied;
  const bool is_rc = random_.chance(0.5);
  std::array<protocol::Connection*, 2> pair{};
  for (size_t i = 0; i < 2; ++i) {
    core::Profile profile = is_varied ? random_profile(random_) : core::Profile{.rx_flows = 1};
    pair[i] = connections_.emplace_back(&machines_[i].host.create(is_rc, profile));
    pair[i]->attributes().max_reads = random_.pick({1, 4, 255});
    // The worst of these networks lose most round trips, and no run should end by giving up.
    pair[i]->attributes().timeout = 10s;
    pair[i]->profile().hrnr_limit = {};
  }

  std::array<std::vector<Stream*>, 2> streams;
  const uint64_t tags = is_varied ? random_.pick({1, 1, 2, 5}) : 1;
  for (uint64_t tag = 0; tag < tags; ++tag) {
    std::array<End*, 2> ends{};
    for (size_t i = 0; i < 2; ++i) {
      const Source shared = is_rc ? Source::shared_by_csn : Source::shared_by_arrival;
      const Source source = is_varied && random_.chance(0.25) ? shared : Source::own;
      ends[i] = &ends_.emplace_back(machines_[i], *pair[i], tag * 63, source);
    }
    for (size_t i = 0; i < 2; ++i) {
      const uint32_t most = longest > 4 * mtu ? 20 : 150;
      const Stream::Plan plan{
          .messages = static_cast<uint32_t>(is_varied ? random_.below(most) : i * 80'000),
          .mtu = mtu,
          .longest = longest,
          .depth = is_varied ? random_.pick({1U, 8U, 200U}) : 200,
          .pause = is_varied ? random_.pick<Duration>({0us, 50us, 5ms}) : 0us,
          .lateness = is_varied ? random_.pick<Duration>({0us, 100us, 10ms}) : 0us,
          .is_unordered = is_varied && !is_rc && !ends[1 - i]->is_shared && random_.chance(0.3)};
      streams[i].push_back(&streams_.emplace_back(fabric_, *ends[i], *ends[1 - i], plan));
    }
  }

  for (size_t i = 0; i < 2; ++i) {
    fabric_.clock.after(random_.chance(0.2) ? random_.up_to(30ms) : 0ms, [=, this] {
      machines_[i].host.connect(*pair[i], machines_[1 - i].host, pair[1 - i]->context().number, mtu);
      for (Stream* stream : streams[i]) stream->start();
    });
  }
}

void World::add_outages() {
  const uint32_t planes = fabric_.topology().planes;
  const Duration span = 100 * fabric_.topology().trunk.delay + 1ms;
  for (uint64_t outages = random_.pick({0, 0, 1, 5}); outages != 0; --outages) {
    const auto links = fabric_.links(random_.below(planes));
    Link& link = links[random_.below(links.size())];
    const Duration start = random_.up_to(span);
    fabric_.clock.after(start, [&link] { link.is_dead = true; });
    fabric_.clock.after(start + random_.up_to(300ms), [&link] { link.is_dead = false; });
  }
  if (planes == 1 || random_.chance(0.5)) return;

  // A plane goes for good, and perhaps one machine sees its port go down.
  const uint32_t plane = random_.below(planes);
  fabric_.clock.after(random_.up_to(span), [this, plane, is_seen = random_.chance(0.5)] {
    fabric_.set_dead(plane, true);
    if (!is_seen || !connections_[0]->is_connected()) return;
    connections_[0]->set_local_ports(~(1U << plane));
    machines_[0].host.attend(*connections_[0]);
  });
}

void World::check_windows() const {
  for (const protocol::Connection* connection : connections_) {
    if (!connection->is_connected()) continue;
    const core::Profile& profile = connection->context().profile;
    const protocol::Window& window = connection->sender().window();
    const auto flows = connection->sender().flows();
    uint32_t sum = 0;
    for (size_t i = 0; i < flows.size(); ++i) {
      sum += window.of(i);
      expect(window.of(i) <= profile.fwnd_max, "an FWND is above FWND_max");
      expect(flows[i].tracker.next() - flows[i].tracker.una() <= 256, "a flow has outrun the ack's vector");
    }
    expect(sum == window.total(), "QWND is not the sum of the FWNDs");
    expect(window.is_starting() || sum >= std::min(profile.qwnd_min, profile.fwnd_max),
           "QWND is below QWND_min");
  }
}

void World::run() {
  Scheduler& clock = fabric_.clock;
  uint64_t events_at_once = 0;
  for (Time before = clock.now(); clock.step(); before = clock.now()) {
    events_at_once = clock.now() == before ? events_at_once + 1 : 0;
    expect(events_at_once < 100'000, "the core spins");
    expect(clock.elapsed() < 1h, "the run does not end");
    if (events_at_once == 0) check_windows();
  }
  for (const Stream& stream : streams_) stream.check_end();
  for (Machine& machine : machines_) {
    expect(machine.host.nic().reorder_pool.used() == 0, "the reorder pool leaks");
    expect(machine.host.engine().scheduler().in_flight() == 0, "a budget leaks");
  }
}

void trace(Fabric& fabric) {
  fabric.tap = [&fabric](wire::Bytes bytes, const wire::Route& route) {
    wire::Packet packet;
    if (wire::parse(bytes.first(bytes.size() - protection::mcrc_size), packet) != wire::Drop::none)
      return true;
    std::printf("%12.3f us  h%u qp %u plane %u flow %2u  %02X", fabric.clock.elapsed().count() / 1e3,
                Fabric::host_of(route.path.local), packet.base.source_qp, Fabric::plane_of(route.path.local),
                packet.base.flow, static_cast<unsigned>(packet.base.opcode));
    if (const auto* const data = std::get_if<wire::Data>(&packet.body)) {
      const wire::Meth& meth = data->meth;
      std::printf(" fsn %u una %u tag %u msn %u csn %u posn %u, %zu bytes %s%s%s", meth.fsn.value,
                  meth.una.value, meth.tag, meth.msn.value, meth.csn.value, meth.posn, data->payload.size(),
                  meth.ack_request ? "A" : "", meth.retransmission ? "R" : "", meth.timeout ? "T" : "");
    } else if (const auto* const ack = std::get_if<wire::Ack>(&packet.body)) {
      std::printf(" status %02X cumulative %u max %u tag %u cdmsn %u received %x refused %x",
                  static_cast<unsigned>(ack->status), ack->cumulative.value, ack->max.value, ack->tag,
                  ack->cdmsn.value, ack->received.words[0], ack->refused.words[0]);
    }
    std::puts("");
    return true;
  };
}

}  // namespace metaroce::sim::test
