// Two ends of an MRC QP at work, while packets of any bytes, and garbled copies of their own, reach both.
// Memory changes only where a key allows, every Write completes once and in turn, and nothing is left over.
#include "tests/fuzz/input.hpp"
#include "tools/sim/mrc.hpp"

namespace metaroce::fuzz {
namespace {

using namespace sim;
using namespace std::chrono_literals;
using Buffer = std::vector<std::byte>;

// Takes the answers, which must be packets themselves.
class Answers final : public core::Output {
 public:
  virtual ~Answers() = default;

  core::Unsealed reserve(const wire::Route& /*route*/, uint32_t /*qp*/, size_t size,
                         bool /*is_tracked*/) override {
    bytes_.resize(size);
    return {bytes_};
  }
  core::Ticket commit() override {
    mrc::Packet packet;
    core::Counters counters;
    expect(mrc::parse(bytes_, packet, counters), "an answer is no packet");
    return 0;
  }

 private:
  Buffer bytes_;
};

}  // namespace

void run(Input input) {
  constexpr uint32_t size = 4096;
  Fabric fabric({.planes = input.pick({1U, 2U}), .down = {.loss = input.pick({0.0, 0.3})}});
  MrcCluster cluster(fabric);
  cluster.mtu = 256;
  cluster.first_psn = mrc::Psn{} - input.byte();
  cluster.profile.mrc_mpr = 1;
  cluster.profile.mrc_immediates = 2;
  cluster.profile.rc_ordering = !input.flag();
  cluster.attributes = {.timeout = 20ms, .retry_count = 1, .rnr_retry = 1};
  if (input.flag()) cluster.terms.peer = mrc::Terms::Peer::foreign;
  Regions regions;
  const Region& region = regions.add(size);
  Program writer(regions), reader(regions);
  MrcQp requester(cluster, 0, writer), responder(cluster, 1, reader);
  requester.connect(responder);
  responder.connect(requester);
  std::vector<Buffer> seen;
  fabric.tap = [&](wire::Bytes sealed, const wire::Route&) {
    if (seen.size() < 256) seen.emplace_back(sealed.begin(), sealed.end() - 4);
    return true;
  };

  Answers answers;
  uint64_t posted = 0;
  for (int steps = 0; steps < 200 && !input.empty(); ++steps) {
    const size_t choice = input.below(6);
    if (choice == 0) {
      core::SendWork work{{.id = posted++,
                           .remote_address = Region::address + input.below(size),
                           .remote_key = region.key,
                           .operation = core::Operation::write,
                           .has_immediate = input.flag()}};
      work.list.add({Region::address, static_cast<uint32_t>(input.below(1024)), region.key});
      requester.post_write(work);
    } else if (choice == 1) {
      responder.post_receive(0);
    } else if (choice == 2) {
      fabric.clock.run_for(input.pick<Duration>({1us, 3us, 1ms}));
    } else {
      const wire::Bytes any =
          choice == 3 || seen.empty() ? input.bytes(input.byte()) : seen[input.below(seen.size())];
      Buffer packet(any.begin(), any.end());
      if (choice == 4) input.garble(packet);
      const uint32_t to = input.flag() ? 1 : 0;
      const std::array<wire::Bytes, 1> packets{packet};
      const core::Arrival arrival{packets,
                                  {Fabric::path(to, 1 - to, 0), 0, input.pick<uint8_t>({0, 0, 44, 45})}};
      mrc::answer_strangers(arrival, cluster.profile, responder.counters, answers);
      (to == 0 ? requester : responder).receive(arrival, answers);
    }
  }
  fabric.clock.run_for(1000s);

  uint64_t completed = 0;
  for (const core::Completion& completion : writer.completions)
    expect(completion.id == completed++, "a Write completes out of turn");
  expect(completed == posted, "a Write never completes");
  responder.connection().fail(core::Failure::asked);
  expect(cluster.hosts[1].nic().reorder_pool.used() == 0, "packets are left in the pool");
}

}  // namespace metaroce::fuzz
