// Any allocation may fail. A call then fails and may be repeated; a packet counts as lost.
#include <atomic>
#include <cstdlib>
#include <random>

#include "tests/faults/support.hpp"

namespace {

// The calling thread's allocation that fails, counted from 1.
thread_local int countdown = 0;
// Of every thread's allocations, but for the test's own.
std::atomic<unsigned> percent_failing = 0;
thread_local bool is_spared = false;
std::atomic<unsigned> failures = 0;

bool is_due() {
  thread_local std::minstd_rand random;
  if (countdown != 0) return --countdown == 0;
  return !is_spared && random() % 100 < percent_failing;
}

}  // namespace

[[gnu::visibility("default")]] void* operator new(size_t size, const std::nothrow_t&) noexcept {
  if (!is_due()) return std::malloc(size);
  ++failures;
  return nullptr;
}

[[gnu::visibility("default")]] void* operator new(size_t size) {
  if (void* const memory = operator new(size, std::nothrow)) return memory;
  throw std::bad_alloc();
}

[[gnu::visibility("default")]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::visibility("default")]] void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace metaroce::test {
namespace {

// Fails the first allocation of `attempt`, then the second and so on, until it succeeds.
void fail_each(const std::function<void()>& attempt) {
  for (int nth = 1;; ++nth) {
    countdown = nth;
    try {
      attempt();
      countdown = 0;
      return;
    } catch (const std::exception&) {
      if (std::exchange(countdown, 0) != 0) throw;
    }
  }
}

// While it lives, allocations fail by chance: on the engine's threads, and within `call`.
struct Famine {
  explicit Famine(unsigned percent) {
    is_spared = true;
    percent_failing = percent;
  }
  Famine(const Famine&) = delete;
  ~Famine() { percent_failing = 0; }

  // Repeats a verb that returns ENOMEM.
  static int call(const auto& verb) {
    is_spared = false;
    int result = 0;
    while ((result = verb()) == ENOMEM) {
    }
    is_spared = true;
    return result;
  }
  static ibv_wc next(const Endpoint& endpoint) {
    ibv_wc completion{};
    const auto poll = [&] { return ibv_poll_cq(endpoint.cq, 1, &completion); };
    wait_until([&] { return call(poll) != 0; }, "waiting for a completion");
    return completion;
  }
};

TEST_CASE("Each allocation of each control verb may fail", "[allocation_sweep]") {
  const unsigned before = failures;
  std::optional<Device> device;
  fail_each([&] { device.emplace(); });
  std::optional<Buffer> local, remote;
  for (auto* buffer : {&local, &remote}) fail_each([&] { buffer->emplace(device->pd, 5000); });
  std::optional<Owned<ibv_comp_channel>> channel;
  fail_each([&] { channel.emplace(ibv_create_comp_channel(device->context)); });
  std::optional<Endpoint> requester, responder;
  for (auto* end : {&requester, &responder})
    fail_each([&] { end->emplace(*device, Shape{.channel = *channel}); });

  local->fill();
  fail_each([&] { requester->connect(responder->qp->qp_num); });
  fail_each([&] { requester->post(write(local->sge(5000)).at(*remote)); });
  // Having been refused, it is owed an RNR-Cancel.
  CHECK(requester->quiet());
  fail_each([&] { responder->connect(requester->qp->qp_num); });
  requester->done();
  CHECK(remote->matches(*local, 5000));
  CHECK(responder->run(read(remote->sge(5000)).at(*local)) == IBV_WC_SUCCESS);
  CHECK(requester->quiet());
  CHECK(failures - before > 100);

  const Famine famine(100);
  CHECK(Famine::call([&] { return requester->qp.reset() | local->mr.reset(); }) == 0);
  Famine::call([&] {
    requester.reset(), responder.reset(), channel.reset(), local.reset(), remote.reset(), device.reset();
    return 0;
  });
}

TEST_CASE("Traffic is whole, and completes once and in order, when half the allocations fail",
          "[allocation]") {
  constexpr size_t count = 40, piece = 70 * 256;
  constexpr std::array opcodes{IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_SEND};
  const Device device;
  const ibv_qp_type type = either_type();
  const bool shares = GENERATE(false, true);
  const unsigned before = failures;

  // Queues allocate only while they grow, so each round has new ones.
  for (int round = 0; round < 4; ++round) {
    ibv_srq_init_attr size{.attr = {count, 1}};
    const Owned srq = ibv_create_srq(device.pd, &size);
    const Shape requesting{.type = type, .mtu = IBV_MTU_256};
    const Shape responding{
        .type = type, .srq = shares ? static_cast<ibv_srq*>(srq) : nullptr, .mtu = IBV_MTU_256};
    const Pair pair(device, requesting, responding, count * piece);
    const Buffer inbox(device.pd, count * piece), counter(device.pd, 8);
    pair.remote.fill(2);

    const Famine famine(50);
    for (size_t i = 0; i < count; ++i) {
      const ibv_wr_opcode opcode = opcodes[i % opcodes.size()];
      const bool adds = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
      Request request(opcode, {pair.local.sge(adds ? 8 : piece, i * piece)});
      request.id(i).operands(1).at(adds ? counter : pair.remote, adds ? 0 : i * piece);
      ibv_send_wr* bad = nullptr;
      REQUIRE(Famine::call([&] { return ibv_post_send(pair.requester.qp, request.wr(), &bad); }) == 0);
    }
    for (size_t i = 0; i < count; ++i) {
      const ibv_wr_opcode opcode = opcodes[i % opcodes.size()];
      if (opcode == IBV_WR_SEND) {
        ibv_sge room = inbox.sge(piece);
        ibv_recv_wr receive{i, nullptr, &room, 1}, *bad = nullptr;
        REQUIRE(Famine::call([&] {
                  return shares ? ibv_post_srq_recv(srq, &receive, &bad)
                                : ibv_post_recv(pair.responder.qp, &receive, &bad);
                }) == 0);
        REQUIRE(Famine::next(pair.responder).wr_id == i);
        REQUIRE(inbox.matches(pair.local, piece, 0, i * piece));
      }
      const ibv_wc completion = Famine::next(pair.requester);
      REQUIRE(completion.status == IBV_WC_SUCCESS);
      REQUIRE(completion.wr_id == i);
      if (opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_READ) {
        REQUIRE(pair.remote.matches(pair.local, piece, i * piece, i * piece));
      }
    }
    REQUIRE(counter.word() == count / opcodes.size());
  }
  CHECK(failures - before > 20);
}

TEST_CASE("A completion event needs no memory", "[allocation]") {
  const Device device;
  const Owned channel = ibv_create_comp_channel(device.context);
  const Endpoint endpoint(device, {.channel = channel});
  endpoint.move_to(IBV_QPS_INIT);
  endpoint.receive();
  const Famine famine(100);
  REQUIRE(Famine::call([&] { return ibv_req_notify_cq(endpoint.cq, 0); }) == 0);
  REQUIRE(Famine::call([&] { return endpoint.modify({.qp_state = IBV_QPS_ERR}, IBV_QP_STATE); }) == 0);
  CHECK(readable(channel->fd, patience));
}

TEST_CASE("No async event is lost for want of memory, however many wait", "[allocation]") {
  constexpr int rounds = 100;
  const Device device;
  ibv_srq_init_attr size{.attr = {1, 1}};
  const Owned srq = ibv_create_srq(device.pd, &size);
  const Endpoint often(device, {.srq = srq}), once(device, {.srq = srq});
  const auto fail = [](const Endpoint& endpoint) {
    endpoint.move_to(IBV_QPS_RESET);
    endpoint.move_to(IBV_QPS_INIT);
    REQUIRE(Famine::call([&] { return endpoint.modify({.qp_state = IBV_QPS_ERR}, IBV_QP_STATE); }) == 0);
  };
  {
    const Famine famine(100);
    for (int round = 0; round < rounds; ++round) fail(often);
    fail(once);
  }
  for (int round = 0; round <= rounds; ++round) {
    REQUIRE(readable(device.context->async_fd, a_while));
    const ibv_async_event event = device.await_event(IBV_EVENT_QP_LAST_WQE_REACHED);
    REQUIRE(event.element.qp == (round < rounds ? often : once).qp);
  }
  CHECK(!readable(device.context->async_fd, {}));
}

}  // namespace
}  // namespace metaroce::test
