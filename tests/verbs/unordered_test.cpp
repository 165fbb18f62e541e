// Completion out of order (§3.3.2), and the completion fence (§3.3.3). Run under loss and reordering.
#include <algorithm>
#include <set>

#include "tests/verbs/test_case.hpp"

namespace metaroce::test {
namespace {

constexpr uint64_t count = 32, size = 4000;

struct Unordered : Device {
  explicit Unordered(unsigned queues) {
    local.fill();
    succeed(metarocedv_set_completion_order(sender.qp, queues), "metarocedv_set_completion_order");
    succeed(metarocedv_set_completion_order(receiver.qp, queues), "metarocedv_set_completion_order");
    connect(sender, receiver);
  }

  // Sends every message, fencing number `fenced` on both sides, and returns the orders of completion.
  std::pair<std::vector<uint64_t>, std::vector<uint64_t>> exchange(uint64_t fenced = count) const {
    std::ranges::fill(remote, 0);
    for (uint64_t id = 0; id < count; ++id) {
      const unsigned fence = id == fenced ? METAROCEDV_COMPLETION_FENCE : 0;
      ibv_sge room = remote.sge(size, id * size);
      ibv_recv_wr request{id, nullptr, &room, 1};
      ibv_recv_wr* bad = nullptr;
      succeed(metarocedv_post_recv(receiver.qp, &request, fence, &bad), "metarocedv_post_recv");
      sender.post(send(local.sge(size, id * size)).id(id).flags(IBV_SEND_SIGNALED | fence));
    }
    std::vector<uint64_t> sent, received;
    while (sent.size() < count) {
      received.push_back(receiver.done().wr_id);
      REQUIRE(remote.matches(local, size, received.back() * size, received.back() * size));
      sent.push_back(sender.done().wr_id);
    }
    REQUIRE(std::set(sent.begin(), sent.end()).size() == count);
    REQUIRE(std::set(received.begin(), received.end()).size() == count);
    return {sent, received};
  }

  Buffer local{pd, count* size}, remote{pd, count* size};
  Endpoint sender{*this, {.type = IBV_QPT_DRIVER}}, receiver{*this, {.type = IBV_QPT_DRIVER}};
};

TEST_CASE("Only the queue that asks for it completes out of order", "[unordered]") {
  const unsigned queue = GENERATE(METAROCEDV_UNORDERED_SENDS, METAROCEDV_UNORDERED_RECEIVES);
  const Unordered pair(queue);
  wait_until(
      [&] {
        auto [asked, other] = pair.exchange();
        if (queue == METAROCEDV_UNORDERED_RECEIVES) std::swap(asked, other);
        REQUIRE(std::ranges::is_sorted(other));
        return !std::ranges::is_sorted(asked);
      },
      "waiting for a completion out of order");
}

TEST_CASE("A fenced request completes after all before it", "[unordered]") {
  const Unordered pair(METAROCEDV_UNORDERED_SENDS | METAROCEDV_UNORDERED_RECEIVES);
  for (uint64_t fenced = 8; fenced < count; fenced += 2) {
    const auto [sent, received] = pair.exchange(fenced);
    for (const std::vector<uint64_t>& order : {sent, received}) {
      CAPTURE(fenced, order);
      REQUIRE(*std::min_element(std::ranges::find(order, fenced), order.end()) == fenced);
    }
  }
}

TEST_CASE("The completion order is chosen before RTR", "[unordered]") {
  const Rig rig;
  CHECK(metarocedv_set_completion_order(rig.requester.qp, METAROCEDV_UNORDERED_SENDS) == EBUSY);
  CHECK(metarocedv_set_completion_order(Endpoint(rig).qp, 4) == EINVAL);
  ibv_recv_wr request{};
  ibv_recv_wr* bad = nullptr;
  CHECK(metarocedv_post_recv(rig.responder.qp, &request, 1, &bad) == EINVAL);
  CHECK(bad == &request);
}

}  // namespace
}  // namespace metaroce::test
