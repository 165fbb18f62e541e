// Calls from several threads at once.
#include <algorithm>
#include <atomic>
#include <future>

#include "tests/verbs/test_case.hpp"

namespace metaroce::test {
namespace {

void in_parallel(int count, const std::function<void(int)>& work) {
  std::vector<std::future<void>> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index) threads.push_back(std::async(std::launch::async, work, index));
  for (std::future<void>& thread : threads) thread.get();
}

TEST_CASE("Threads share a QP and its CQ, and each completion goes to one of them", "[threads]") {
  constexpr int threads = 4, each = 500, total = threads * each;
  const Device device;
  ibv_cq_init_attr_ex attr{.cqe = total};
  ibv_cq_ex* cq = ibv_create_cq_ex(device.context, &attr);
  const Owned owner = ibv_cq_ex_to_cq(cq);
  const Pair pair(
      device,
      {.cap = {total, 1, 1, 1}, .cq = owner, .signal_all = true, .send_ops = IBV_QP_EX_WITH_RDMA_WRITE}, {});
  ibv_qp_ex* qp = ibv_qp_to_qp_ex(pair.requester.qp);

  const auto post = [&](bool extended, uint64_t id) {
    if (!extended)
      return pair.requester.post(write(pair.local.sge(8, id * 8)).at(pair.remote, id * 8).id(id));
    ibv_wr_start(qp);
    qp->wr_id = id;
    ibv_wr_rdma_write(qp, pair.remote.mr->rkey, pair.remote.address(id * 8));
    ibv_wr_set_sge(qp, pair.local.mr->lkey, pair.local.address(id * 8), 8);
    succeed(ibv_wr_complete(qp), "ibv_wr_complete");
  };
  std::vector<std::atomic<int>> seen(total);
  std::atomic<int> completed = 0;
  const auto poll = [&](bool extended) {
    ibv_poll_cq_attr none{};
    ibv_wc completion{};
    if (extended && ibv_start_poll(cq, &none) == 0) {
      completion = {.wr_id = cq->wr_id, .status = cq->status};
      ibv_end_poll(cq);
    } else if (extended || ibv_poll_cq(owner, 1, &completion) != 1) {
      return false;
    }
    seen.at(completion.wr_id) += completion.status == IBV_WC_SUCCESS;
    ++completed;
    return true;
  };

  in_parallel(threads, [&](int thread) {
    const bool extended = thread % 2;
    for (int index = 0; index < each; ++index) {
      post(extended, thread * each + index);
      poll(extended);
    }
    while (completed < total) wait_until([&] { return poll(extended) || completed == total; }, "polling");
  });
  CHECK(std::count(seen.begin(), seen.end(), 1) == total);
  CHECK(pair.remote.matches(pair.local, total * 8));
}

TEST_CASE("Threads make, use and destroy objects side by side", "[threads]") {
  const Device shared;
  std::atomic<int> delivered = 0;
  in_parallel(4, [&](int thread) {
    for (int round = 0; round < 25; ++round) {
      std::optional<Device> own;
      const Pair pair(thread % 2 ? own.emplace() : shared, {}, {}, 20'000);
      pair.responder.receive({pair.remote.sge(10'000)});
      pair.requester.post(send(pair.local.sge(10'000)));
      pair.responder.done();
      delivered += pair.remote.matches(pair.local, 10'000);
      // This one is still in flight when everything goes.
      pair.requester.post(write(pair.local.sge(10'000)).at(pair.remote, 10'000));
    }
  });
  CHECK(delivered == 100);
}

TEST_CASE("A region is not touched once its deregistration has returned", "[threads]") {
  const Device device;
  for (int round = 0; round < 10; ++round) {
    Pair pair(device);
    for (int count = 0; count < 50; ++count)
      pair.requester.post(write(pair.local.sge(pair.local.size())).at(pair.remote));
    pair.requester.done();
    REQUIRE(pair.remote.mr.reset() == 0);
    std::fill(pair.remote.begin(), pair.remote.end(), 0);
    for (int count = 1; count < 50; ++count) pair.requester.next();
    REQUIRE(pair.remote.blank());
  }
}

}  // namespace
}  // namespace metaroce::test
