// usage: random_verbs FIRST_SEED ROUNDS [SECONDS]
// Threads make random calls, sound and unsound, on objects that they share and replace, and forge packets for
// them. No completion may be lost or doubled, and no memory touched without a key that allows it.
#include <arpa/inet.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <future>
#include <iostream>
#include <mutex>
#include <set>

#include "tests/fuzz/input.hpp"
#include "tests/fuzz/test_host.hpp"
#include "tools/check-backend/fixture.hpp"
#include "tools/sim/random.hpp"
#include "transport/metaroce/wire/codec.hpp"
#include "transport/protection/mcrc.hpp"

namespace metaroce::fuzz {
namespace {

using namespace test;
using sim::Random;

constexpr uint32_t region_size = 12'000, depth = 32;
std::atomic<uint64_t> successes, failures;

// From the heap, so that AddressSanitizer sees any access beside it or after it.
class Region {
 public:
  Region(const Device& device, Random& random)
      : access_(random.chance(0.9) ? all_access : random.pick<unsigned>({0, IBV_ACCESS_REMOTE_READ})),
        mr(ibv_reg_mr(device.pd, bytes_.data(), bytes_.size(), access_)) {}

  ~Region() noexcept(false) {
    succeed(mr.reset(), "ibv_dereg_mr");
    expect(access_ == all_access || bytes_ == std::vector<uint8_t>(region_size, 7),
           "read-only memory has changed");
  }

  // Now and then with a wrong key, or a little beyond either end.
  ibv_sge part(Random& random, uint32_t length, double mischief) const {
    uint64_t offset = random.below(region_size - length + 1) / 8 * 8;
    if (random.chance(mischief)) offset = random.pick<uint64_t>({region_size - length + 1, -1UL, -8UL, 1});
    return {reinterpret_cast<uintptr_t>(bytes_.data()) + offset, length, mr->lkey + random.chance(mischief)};
  }

 private:
  std::vector<uint8_t> bytes_ = std::vector<uint8_t>(region_size, 7);
  unsigned access_;

 public:
  Owned<ibv_mr> mr;
};

// Work that is posted and has not completed.
class Ledger {
 public:
  // None while the CQ could overflow.
  std::optional<uint64_t> open() {
    const std::lock_guard lock(mutex_);
    return ids_.size() < most ? std::optional(*ids_.insert(next_++).first) : std::nullopt;
  }
  void close(uint64_t id) {
    const std::lock_guard lock(mutex_);
    expect(ids_.erase(id) == 1, "a completion is doubled, or is of work that was refused");
  }
  bool empty() const { return ids_.empty(); }

  static constexpr size_t most = 256;

 private:
  std::mutex mutex_;
  std::set<uint64_t> ids_;
  uint64_t next_ = 0;
};

// Two QPs that are each other's peers, or a tag of each too, with one CQ.
class Couple {
 public:
  Couple(const Device& device, Random& random)
      : channel_(ibv_create_comp_channel(device.context)), cq_(device.make_cq(Ledger::most, channel_)) {
    fcntl(channel_->fd, F_SETFL, O_NONBLOCK);
    Shape shape{.type = random.pick({IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_DRIVER, IBV_QPT_UD}),
                .cap = {depth, depth, 3, 3, 64},
                .cq = cq_,
                .signal_all = true,
                .send_ops = IBV_QP_EX_WITH_SEND,
                .mtu = random.pick({IBV_MTU_256, IBV_MTU_1024, IBV_MTU_4096}),
                .timeout = 12,
                .rnr_retry = random.pick<uint8_t>({7, 7, 1})};
    ibv_srq_init_attr wanted{.attr = {depth, 3}};
    if (random.chance(0.25)) shape.srq = srq_.emplace(ibv_create_srq(device.pd, &wanted));
    may_forget_ = srq_.has_value();
    ibv_ah_attr vector = device.vector();
    if (shape.type == IBV_QPT_UD) ah_.emplace(ibv_create_ah(device.pd, &vector));
    ends_.reserve(4);
    for (size_t i = 0, count = !ah_ && random.chance(0.3) ? 4 : 2; i < count; ++i) {
      if (i >= 2) shape.source_qpn = METAROCEDV_TAG_QPN(number_of(i), 1);
      ends_.emplace_back(device, shape);
    }
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
      for (size_t i = ends_.size(); i-- > 0;) {
        const int tags_own = ends_[i].mask(state) & (IBV_QP_RQ_PSN | IBV_QP_SQ_PSN);
        succeed(move(i, state, i < 2 ? ends_[i].mask(state) : tags_own), "ibv_modify_qp");
      }
    }
  }

  size_t size() const { return ends_.size(); }
  uint32_t number_of(size_t end) const { return ends_[end % 2].qp->qp_num; }

  void send(size_t end, Random& random, std::vector<ibv_sge> list, const ibv_sge& remote) {
    const auto id = ledger_.open();
    if (!id) return;
    const auto opcode = ah_ ? IBV_WR_SEND
                            : random.pick({IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE,
                                           IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ,
                                           IBV_WR_RDMA_READ, METAROCEDV_WR_RDMA_READ_WITH_IMM,
                                           IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP});
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
      list = {{list[0].addr, 8, list[0].lkey}};
    }
    Request request(opcode, list);
    request.id(*id).flags(random.pick<unsigned>({0, 0, IBV_SEND_FENCE, IBV_SEND_SOLICITED}));
    ah_ ? request.to(*ah_, number_of(end + 1)) : request.at(remote.addr, remote.lkey);
    const bool is_extended = opcode == IBV_WR_SEND && random.chance(0.5);
    if ((is_extended ? post_extended(end, *request.wr()) : ends_[end].try_post(request)) != 0)
      ledger_.close(*id);
  }

  void receive(size_t end, const ibv_sge& part) {
    const auto id = ledger_.open();
    if (id && ends_[end].try_receive({part}, *id) != 0) ledger_.close(*id);
  }

  // The window is in use for a moment, by whatever packets come, and goes with work in flight.
  void write_through_window(size_t end, Random& random, const Region& region, const ibv_sge& part) {
    const Owned window = ibv_alloc_mw(region.mr->pd, IBV_MW_TYPE_2);
    const uint32_t key = ibv_inc_rkey(window->rkey);
    const auto post = [&](size_t from, Request request) {
      const auto id = ledger_.open();
      if (id && ends_[from].try_post(request.id(*id)) != 0) ledger_.close(*id);
    };
    post(end, Request(IBV_WR_BIND_MW)
                  .binding(window, key, {region.mr, part.addr, part.length, IBV_ACCESS_REMOTE_WRITE}));
    post(end ^ 1, write(part).at(part.addr, key));
    post(end ^ 1, Request(random.pick({IBV_WR_SEND_WITH_INV, IBV_WR_LOCAL_INV})).immediate(key));
    poll();
  }

  void poll() {
    std::array<ibv_wc, 8> done;
    const int count = ibv_poll_cq(cq_, done.size(), done.data());
    expect(count >= 0, "ibv_poll_cq has failed");
    for (const ibv_wc& each : std::span(done).first(count)) {
      ledger_.close(each.wr_id);
      (each.status == IBV_WC_SUCCESS ? successes : failures).fetch_add(1, std::memory_order_relaxed);
    }
  }

  void fiddle(size_t end, Random& random) {
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    if (ibv_get_cq_event(channel_, &cq, &context) == 0) ibv_ack_cq_events(cq, 1);
    succeed(ibv_req_notify_cq(cq_, random.chance(0.5)), "ibv_req_notify_cq");
    if (random.chance(0.1)) succeed(ibv_resize_cq(cq_, Ledger::most + random.below(500)), "ibv_resize_cq");
    ibv_srq_attr limit{.srq_limit = static_cast<uint32_t>(random.below(2 * depth))};
    if (srq_) ibv_modify_srq(*srq_, &limit, IBV_SRQ_LIMIT);
    ends_[end].query();
    expect(ibv_destroy_cq(cq_) == EBUSY, "a CQ in use was destroyed");
  }

  void modify(size_t end, Random& random) {
    const auto state = static_cast<ibv_qp_state>(random.below(IBV_QPS_UNKNOWN + 1));
    if (state == IBV_QPS_RESET) may_forget_ = true;
    move(end, state, ends_[end].mask(state) ^ (random.chance(0.3) ? 2 << random.below(21) : 0));
    if (random.chance(0.5)) return;
    if (state == IBV_QPS_SQD) move(end, IBV_QPS_RTS, IBV_QP_STATE);
    for (const ibv_qp_state step : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS})
      move(end, step, ends_[end].mask(step));
  }

  // For when no other thread has it.
  void check_end() {
    if (may_forget_) return;
    for (size_t end = 0; end < size(); ++end)
      succeed(move(end, IBV_QPS_ERR, IBV_QP_STATE), "the step to ERR");
    wait_until([&] { return poll(), ledger_.empty(); }, "a completion is lost");
  }

 private:
  int move(size_t end, ibv_qp_state state, int mask) {
    return ends_[end].modify(ends_[end].attr(state, number_of(end + 1)), mask);
  }

  int post_extended(size_t end, const ibv_send_wr& request) {
    ibv_qp_ex* const qp = ibv_qp_to_qp_ex(ends_[end].qp);
    ibv_wr_start(qp);
    qp->wr_id = request.wr_id;
    ibv_wr_send(qp);
    if (ah_) ibv_wr_set_ud_addr(qp, *ah_, number_of(end + 1), qkey);
    ibv_wr_set_sge_list(qp, request.num_sge, request.sg_list);
    return ibv_wr_complete(qp);
  }

  Ledger ledger_;
  std::atomic<bool> may_forget_;  // RESET drops work, and an SRQ keeps it.
  Owned<ibv_comp_channel> channel_;
  Owned<ibv_cq> cq_;
  std::optional<Owned<ibv_srq>> srq_;
  std::optional<Owned<ibv_ah>> ah_;
  std::vector<Endpoint> ends_;
};

// A packet of any kind that the QP could take for its peer's.
void forge(const Couple& couple, size_t end, Random& random, const ibv_sge& target) {
  const auto soon = [&](int first) { return static_cast<uint16_t>(first + random.below(24)); };
  const wire::Base base{
      wire::Opcode(random.pick<uint64_t>({0xC6, 0xC6, 0xCC, 0xD4, 0xC0 + random.below(32)})), soon(0),
      couple.number_of(end), couple.number_of(end + 1)};
  const wire::Data data{{.fsn = {soon(0)}, .csn = {soon(0xFF)}, .msn = {soon(0xFFF0)}},
                        {target.addr, target.lkey, target.length}};
  const size_t size = random.pick<size_t>({target.length, target.length, 0, 256});
  std::vector<std::byte> packet(wire::packet_size(base.opcode, size));
  wire::write_headers(packet, base, data, size);
  if (random.chance(0.3))
    packet[random.between(12, std::min<size_t>(packet.size(), 48) - 1)] = std::byte(random.next());
  packet.resize(packet.size() + protection::mcrc_size);
  protection::seal(packet);

  static const int sender = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  const sockaddr_in own{AF_INET, htons(2766), {inet_addr("10.0.0.1")}};
  sendto(sender, packet.data(), packet.size(), 0, reinterpret_cast<const sockaddr*>(&own), sizeof own);
}

// Any thread may use or replace what is in a place. The last user destroys it.
template <class Object>
class Places {
 public:
  std::shared_ptr<Object> any(const Device& device, Random& random, double renewal) {
    std::shared_ptr<Object>& place = places_[random.below(places_.size())];
    if (const std::lock_guard lock(mutex_); place && !random.chance(renewal)) return place;
    std::shared_ptr<Object> made(new Object(device, random), [checks = random.chance(0.7)](Object* object) {
      if constexpr (requires { object->check_end(); }) {
        if (checks) object->check_end();
      }
      delete object;
    });
    std::shared_ptr<Object> old = made;
    const std::lock_guard lock(mutex_);
    place.swap(old);
    return made;
  }

 private:
  std::mutex mutex_;
  std::array<std::shared_ptr<Object>, 3> places_;
};

struct Round {
  void act(Random& random) {
    const auto couple = couples.any(device, random, 0.02);
    const auto near = regions.any(device, random, mischief / 2), far = regions.any(device, random, 0);
    const size_t end = random.below(couple->size());
    const auto length = static_cast<uint32_t>(random.below(random.pick({1U, 64U, 1000U, region_size})));
    const ibv_sge remote = far->part(random, length, mischief);
    if (random.chance(mischief)) return couple->modify(end, random);
    if (random.chance(4 * mischief)) return forge(*couple, end, random, remote);
    if (random.chance(mischief)) return couple->write_through_window(end, random, *far, remote);

    const uint64_t kind = random.below(10);
    if (kind < 3) {
      const uint32_t first = random.below(length + 1);
      couple->send(end, random, {near->part(random, first, mischief), near->part(random, length - first, 0)},
                   remote);
    } else if (kind < 5) {
      couple->receive(end, far->part(random, random.chance(mischief) ? length : region_size, mischief));
    } else if (kind < 9) {
      couple->poll();
    } else {
      couple->fiddle(end, random);
      if (ibv_async_event event; ibv_get_async_event(device.context, &event) == 0)
        ibv_ack_async_event(&event);
    }
  }

  double mischief;
  Device device{};
  Places<Region> regions;
  Places<Couple> couples;
};

void play(uint64_t seed) {
  Round round{Random(seed).pick({0.0, 0.005, 0.05})};
  fcntl(round.device.context->async_fd, F_SETFL, O_NONBLOCK);
  std::array<std::future<void>, 4> threads;
  for (Random seeds(seed); std::future<void> & thread : threads) {
    thread = std::async(std::launch::async, [&round, random = Random(seeds.next())]() mutable {
      for (int calls = 0; calls < 1000; ++calls) round.act(random);
    });
  }
  for (std::future<void>& thread : threads) thread.get();
}

}  // namespace
}  // namespace metaroce::fuzz

int main(int argc, char** argv) try {
  using namespace metaroce;
  fuzz::require_test_host();
  fuzz::expect(argc >= 3, "usage: random_verbs FIRST_SEED ROUNDS [SECONDS]");
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(argc > 3 ? std::stol(argv[3]) : 0);
  const uint64_t first = std::stoull(argv[1]), rounds = std::stoull(argv[2]);
  for (uint64_t seed = first; seed - first < rounds || std::chrono::steady_clock::now() < end; ++seed) {
    std::cout << "seed " << seed << '\n' << std::flush;
    alarm(300);  // Ends a hang.
    fuzz::play(seed);
  }
  std::cout << fuzz::successes << " work requests succeeded, and " << fuzz::failures << " failed\n";
  fuzz::expect(fuzz::successes != 0 && fuzz::failures != 0, "the calls have reached too little");
  const test::Rig rig;
  fuzz::expect(rig.requester.run(test::write(rig.local.sge(5000)).at(rig.remote)) == IBV_WC_SUCCESS &&
                   rig.remote.matches(rig.local, 5000),
               "the device no longer works");
  return 0;
} catch (const std::exception& error) {
  std::cerr << "random_verbs: " << error.what() << '\n';
  return 1;
}
