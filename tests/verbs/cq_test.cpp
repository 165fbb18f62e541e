// Completion queues, plain and extended.
#include "tests/verbs/test_case.hpp"

namespace metaroce::test {
namespace {

// Flushed receives are completions that need no peer and no waiting.
void complete(const Endpoint& endpoint, uint64_t first, uint64_t count) {
  if (endpoint.state() == IBV_QPS_RESET) endpoint.move_to(IBV_QPS_INIT);
  for (uint64_t id = first; id < first + count; ++id) endpoint.receive({}, id);
  endpoint.move_to(IBV_QPS_ERR);
}

TEST_CASE("Polling takes at most what it asks for", "[cq]") {
  const Device device;
  const Endpoint endpoint(device);
  complete(endpoint, 0, 5);
  ibv_wc completions[4]{};
  CHECK(ibv_poll_cq(endpoint.cq, 0, completions) == 0);
  CHECK(ibv_poll_cq(endpoint.cq, 4, completions) == 4);
  CHECK(ibv_poll_cq(endpoint.cq, 4, completions) == 1);
  CHECK(completions[0].wr_id == 4);
  CHECK(ibv_poll_cq(endpoint.cq, 4, completions) == 0);
}

TEST_CASE("A CQ outlives its QPs, and forgets their completions", "[cq]") {
  const Device device;
  Owned cq = device.make_cq(8);
  Endpoint gone(device, {.cq = cq}), kept(device, {.cq = cq});
  complete(gone, 0, 2);
  complete(kept, 2, 1);
  complete(gone, 3, 2);
  REQUIRE(gone.qp.reset() == 0);
  CHECK(cq.reset() == EBUSY);
  CHECK(kept.next().wr_id == 2);
  CHECK(kept.quiet());
  REQUIRE(kept.qp.reset() == 0);
  CHECK(cq.reset() == 0);
}

TEST_CASE("Resizing keeps the completions", "[cq]") {
  const Device device;
  const Endpoint endpoint(device, {.cq_depth = 4});
  complete(endpoint, 0, 3);
  CHECK(endpoint.next().wr_id == 0);
  complete(endpoint, 3, 2);
  CHECK(ibv_resize_cq(endpoint.cq, 3) == EINVAL);
  CHECK(endpoint.cq->cqe == 4);
  REQUIRE(ibv_resize_cq(endpoint.cq, 100) == 0);
  CHECK(endpoint.cq->cqe == 100);
  complete(endpoint, 5, 96);
  for (uint64_t id = 1; id <= 100; ++id) REQUIRE(endpoint.next().wr_id == id);
  CHECK(ibv_resize_cq(endpoint.cq, 1) == 0);
}

TEST_CASE("An overrun raises an event, and loses only what did not fit", "[cq]") {
  const Device device;
  const Endpoint endpoint(device, {.cq_depth = 5});
  complete(endpoint, 0, 6);
  CHECK(device.await_event(IBV_EVENT_CQ_ERR).element.cq == endpoint.cq);
  CHECK(device.await_event(IBV_EVENT_QP_FATAL).element.qp == endpoint.qp);
  ibv_wc completions[8]{};
  CHECK(ibv_poll_cq(endpoint.cq, 8, completions) == 5);
  CHECK(ibv_poll_cq(endpoint.cq, 8, completions) < 0);
}

uint64_t device_clock(const Device& device) {
  ibv_values_ex values{.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
  REQUIRE(ibv_query_rt_values_ex(device.context, &values) == 0);
  return values.raw_clock.tv_nsec;
}

TEST_CASE("An extended CQ gives each field, and the time", "[cq]") {
  const Device device;
  ibv_cq_init_attr_ex attr{.cqe = 8,
                           .wc_flags = IBV_WC_STANDARD_FLAGS | uint64_t{IBV_WC_EX_WITH_COMPLETION_TIMESTAMP} |
                                       IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK};
  ibv_cq_ex* cq = ibv_create_cq_ex(device.context, &attr);
  const Owned owner = ibv_cq_ex_to_cq(cq);
  const Pair pair(device, {}, {.cq = owner});
  ibv_poll_cq_attr poll{};
  CHECK(ibv_start_poll(cq, &poll) == ENOENT);

  const uint64_t before = device_clock(device);
  for (uint32_t id = 1; id <= 2; ++id) {
    pair.responder.receive({pair.remote.sge(100)}, id);
    pair.requester.post(Request(IBV_WR_SEND_WITH_IMM, {pair.local.sge(10 * id)}).immediate(id));
    pair.requester.done();
  }
  const uint64_t after = device_clock(device);

  REQUIRE(ibv_start_poll(cq, &poll) == 0);
  for (uint32_t id = 1; id <= 2; ++id) {
    CHECK(cq->status == IBV_WC_SUCCESS);
    CHECK(cq->wr_id == id);
    CHECK(ibv_wc_read_opcode(cq) == IBV_WC_RECV);
    CHECK(ibv_wc_read_byte_len(cq) == 10 * id);
    CHECK(ibv_wc_read_imm_data(cq) == id);
    CHECK(ibv_wc_read_wc_flags(cq) == IBV_WC_WITH_IMM);
    CHECK(ibv_wc_read_qp_num(cq) == pair.responder.qp->qp_num);
    CHECK(ibv_wc_read_completion_ts(cq) >= before);
    CHECK(ibv_wc_read_completion_ts(cq) <= after);
    const auto wall = std::chrono::nanoseconds(ibv_wc_read_completion_wallclock_ns(cq));
    CHECK(std::chrono::abs(std::chrono::system_clock::now().time_since_epoch() - wall) <
          std::chrono::hours(1));
    CHECK(ibv_next_poll(cq) == (id == 1 ? 0 : ENOENT));
  }
  ibv_end_poll(cq);
}

TEST_CASE("An extended CQ refuses what it cannot give", "[cq]") {
  const Device device;
  ibv_cq_init_attr_ex vlan{.cqe = 1, .wc_flags = IBV_WC_EX_WITH_CVLAN};
  ibv_cq_init_attr_ex overrun{
      .cqe = 1, .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN};
  CHECK(refusal(ibv_create_cq_ex(device.context, &vlan)) == EOPNOTSUPP);
  CHECK(refusal(ibv_create_cq_ex(device.context, &overrun)) == EOPNOTSUPP);
}

}  // namespace
}  // namespace metaroce::test
