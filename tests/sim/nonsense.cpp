#include "tests/sim/nonsense.hpp"

#include <algorithm>
#include <utility>

#include "tests/sim/world.hpp"
#include "transport/protection/mcrc.hpp"

namespace metaroce::sim::test {
namespace {

using namespace std::chrono_literals;
using core::Operation;

constexpr uint32_t mtu = 256, region_size = 40 * mtu, region_count = 8, tag_count = 6;

// Small changes get past the first checks, and so reach further than random bytes do.
void garble(std::vector<std::byte>& packet, Random& random) {
  if (random.chance(0.1)) packet[0] = static_cast<std::byte>(0xC0 + random.below(32));
  if (random.chance(0.1)) packet.resize(random.between(36, packet.size() + 40));
  for (uint64_t changes = random.below(3); changes != 0; --changes) {
    std::byte& byte =
        packet[random.chance(0.1) ? 3 : random.between(12, std::min<size_t>(packet.size(), 52) - 1)];
    const uint64_t nearby = static_cast<uint64_t>(byte) + random.below(5) - 2;
    byte = static_cast<std::byte>(random.pick<uint64_t>({nearby, nearby, 0, 0xFF, 0x80, random.next()}));
  }
  protection::seal(packet);
}

class Side {
 public:
  Side(Fabric& fabric, uint32_t number, bool is_rc)
      : host(fabric, number),
        connection(host.create(is_rc, random_profile(fabric.random))),
        random_(fabric.random) {
    connection.attributes() = {.timeout = 20ms, .rnr_retry = random_.pick<uint8_t>({2, 7}), .max_reads = 8};
    for (uint32_t i = 0; i < region_count; ++i) memory_.push_back(&regions_.add(region_size));
    for (uint32_t tag = 0; tag < tag_count; ++tag) {
      Program& program = programs_.emplace_back(regions_);
      program.shared_receives = &shared_;
      protocol::Tag& added =
          connection.add_tag(tag, program, static_cast<protocol::ReceiveQueue::Source>(tag % 3));
      added.requester.set_unordered(random_.chance(0.3));
      added.responder.set_unordered(random_.chance(0.3));
    }
  }

  void act(double mischief) {
    const uint32_t number = random_.below(tag_count);
    protocol::Tag& tag = *connection.tags().find(number);
    if (random_.chance(mischief / 4)) memory_[random_.below(region_count)]->is_mapped ^= true;
    if (random_.chance(mischief / 20)) tag.fail(core::Failure::asked);
    if (random_.chance(0.5)) return host.post_send(connection, tag, request(mischief));

    const core::ReceiveWork work{posted_++,
                                 list(random_.chance(mischief) ? random_.below(600) : region_size, mischief)};
    if (number % 3 == 0) return host.post_receive(connection, tag, work);
    shared_.push_back(work);
    connection.offer_receive(tag);
    host.attend(connection);
  }

  void check_end() {
    connection.fail(core::Failure::asked);
    std::vector<int> times(posted_);
    for (const core::ReceiveWork& work : shared_) ++times[work.id];
    for (const Program& program : programs_) {
      expect(program.failures.size() == 1, "a tag did not fail exactly once");
      for (const core::Completion& completion : program.completions) ++times.at(completion.id);
    }
    expect(std::ranges::count(times, 1) == std::ssize(times), "a work request did not complete exactly once");
    expect(connection.context().reads_requested + connection.context().reads_served == 0,
           "a read is still counted");
  }

  Host host;
  protocol::Connection& connection;

 private:
  uint32_t key(double mischief) {
    return random_.chance(mischief / 4) ? 99 : random_.between(1, region_count);
  }

  core::ScatterList list(uint32_t length, double mischief) {
    core::ScatterList list;
    list.add({Region::address, length / 3, key(mischief)});
    list.add({Region::address, length - length / 3, key(mischief)});
    return list;
  }

  core::SendWork request(double mischief) {
    core::Request request{.id = posted_++,
                          .remote_address = Region::address + 8 * random_.below(100),
                          .remote_key = key(mischief),
                          .operation = static_cast<Operation>(random_.below(7)),
                          .fence = random_.chance(0.05)};
    const bool is_atomic = core::is_atomic(request.operation);
    request.has_immediate = request.operation <= Operation::read && random_.chance(0.3);
    const uint32_t length = random_.pick<uint32_t>({0, 5, mtu, 700, 30 * mtu});
    return {request, list(is_atomic && !random_.chance(mischief) ? 8 : length, mischief)};
  }

  Random& random_;
  Regions regions_;
  std::vector<Region*> memory_;
  std::deque<Program> programs_;
  std::deque<core::ReceiveWork> shared_;
  uint64_t posted_ = 0;
};

}  // namespace

void run_nonsense(uint64_t seed, bool is_traced) {
  Fabric fabric({.planes = 1 + static_cast<uint32_t>(seed % 2),
                 .down = {.loss = 0.02, .reordering = 0.1, .straggle = 20us}},
                seed);
  Random& random = fabric.random;
  if (is_traced) trace(fabric);
  const double odds = random.pick({0.0, 0.003, 0.03, 0.3});
  bool is_garbled = false;
  fabric.tap = [&, print = fabric.tap](wire::Bytes bytes, const wire::Route& route) {
    if (std::exchange(is_garbled, false) || !random.chance(odds)) return !print || print(bytes, route);
    std::vector<std::byte> packet(bytes.begin(), bytes.end());
    garble(packet, random);
    is_garbled = true;
    fabric.send(packet, route);
    return random.chance(0.5);
  };

  const bool is_rc = random.chance(0.5);
  Side a(fabric, 0, is_rc);
  Side b(fabric, 1, is_rc);
  a.host.connect(a.connection, b.host, b.connection.context().number, mtu);
  b.host.connect(b.connection, a.host, a.connection.context().number, mtu);
  const double mischief = random.pick({0.0, 0.01, 0.1});
  for (int i = 0; i < 400; ++i) {
    fabric.clock.after(random.up_to(2ms), [&] { (random.chance(0.5) ? a : b).act(mischief); });
  }

  // A send whose receive never comes is tried for ever, so time ends the run.
  for (uint64_t events = 0; fabric.clock.step(Scheduler::start + 30ms); ++events) {
    expect(events < 5'000'000, "the core spins");
  }
  a.check_end();
  b.check_end();
}

}  // namespace metaroce::sim::test
