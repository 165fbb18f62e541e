// Completion channels, and the rules for events of an object that is destroyed.
#include <fcntl.h>
#include <future>

#include "tests/verbs/test_case.hpp"

namespace metaroce::test {
namespace {

struct Channelled : Device {
  // Takes the next event without acknowledging it.
  ibv_cq* take() const {
    REQUIRE(readable(channel->fd, patience));
    ibv_cq* cq = nullptr;
    void* cq_context = nullptr;
    REQUIRE(ibv_get_cq_event(channel, &cq, &cq_context) == 0);
    return cq;
  }
  ibv_cq* take_and_ack() const {
    ibv_cq* cq = take();
    ibv_ack_cq_events(cq, 1);
    return cq;
  }
  bool silent() const { return !readable(channel->fd, a_while); }

  Owned<ibv_comp_channel> channel = ibv_create_comp_channel(context);
};

// A QP in the error state, which flushes each receive at once.
struct Flusher : Endpoint {
  explicit Flusher(const Channelled& device) : Endpoint(device, {.channel = device.channel}) {
    move_to(IBV_QPS_INIT);
    move_to(IBV_QPS_ERR);
  }
  void raise_event() const {
    succeed(ibv_req_notify_cq(cq, 0), "ibv_req_notify_cq");
    receive();
    next();
  }
  int destroy_both() { return qp.reset() + own_cq->reset(); }
};

TEST_CASE("Arming a CQ gives one event, for the next completion", "[events]") {
  Channelled device;
  const Pair pair(device, {.channel = device.channel}, {});
  const Request request = write(pair.local.sge(8)).at(pair.remote);
  REQUIRE(pair.requester.run(request) == IBV_WC_SUCCESS);
  REQUIRE(ibv_req_notify_cq(pair.requester.cq, 0) == 0);
  CHECK(device.silent());

  pair.requester.post(request);
  pair.requester.post(request);
  CHECK(device.take_and_ack() == pair.requester.cq);
  pair.requester.done();
  pair.requester.done();
  CHECK(device.silent());
  CHECK(device.channel.reset() == EBUSY);
}

TEST_CASE("Solicited-only wakes for a solicited receive or an error, not for a send", "[events]") {
  const Channelled device;
  const Pair pair(device, {.channel = device.channel});
  REQUIRE(ibv_req_notify_cq(pair.requester.cq, 1) == 0);
  REQUIRE(ibv_req_notify_cq(pair.responder.cq, 1) == 0);
  pair.responder.receive();
  REQUIRE(pair.requester.run(Request(IBV_WR_SEND).flags(IBV_SEND_SIGNALED | IBV_SEND_SOLICITED)) ==
          IBV_WC_SUCCESS);
  CHECK(device.take_and_ack() == pair.responder.cq);
  CHECK(device.silent());
  pair.requester.post(write(pair.local.sge(8)).at(0, 1));
  CHECK(device.take_and_ack() == pair.requester.cq);
}

TEST_CASE("More events than a pipe holds are kept, in order", "[events]") {
  const Channelled device;
  REQUIRE(fcntl(device.channel->fd, F_SETFL, O_NONBLOCK) == 0);
  const Flusher flushers[] = {Flusher(device), Flusher(device)};
  constexpr int count = 10'000;
  for (int index = 0; index < count; ++index) flushers[index % 2].raise_event();
  for (int index = 0; index < count; ++index) REQUIRE(device.take_and_ack() == flushers[index % 2].cq);

  ibv_cq* cq = nullptr;
  void* cq_context = nullptr;
  CHECK(ibv_get_cq_event(device.channel, &cq, &cq_context) == -1);
  CHECK(errno == EAGAIN);
}

TEST_CASE("Destroying a CQ drops its unread events, and no others", "[events]") {
  const Channelled device;
  Flusher gone(device), kept(device);
  for (int round = 0; round < 2; ++round) {
    gone.raise_event();
    kept.raise_event();
  }
  REQUIRE(gone.destroy_both() == 0);
  CHECK(device.take_and_ack() == kept.cq);
  CHECK(device.take_and_ack() == kept.cq);
  CHECK(device.silent());
}

TEST_CASE("Destroying a CQ waits for its events to be acknowledged", "[events]") {
  const Channelled device;
  Flusher flusher(device);
  flusher.raise_event();
  ibv_cq* cq = device.take();
  auto destroyed = std::async(std::launch::async, [&] { return flusher.destroy_both(); });
  CHECK(destroyed.wait_for(a_while) == std::future_status::timeout);
  ibv_ack_cq_events(cq, 1);
  CHECK(destroyed.get() == 0);
}

TEST_CASE("A reader of events may race with the destruction of their CQs", "[events]") {
  const Channelled device;
  const Flusher last(device);
  auto reader = std::async(std::launch::async, [&] {
    ibv_cq* cq = nullptr;
    void* cq_context = nullptr;
    while (cq != last.cq && ibv_get_cq_event(device.channel, &cq, &cq_context) == 0) ibv_ack_cq_events(cq, 1);
    return cq;
  });
  for (int round = 0; round < 500; ++round) Flusher(device).raise_event();
  last.raise_event();
  CHECK(reader.get() == last.cq);
}

TEST_CASE("The async events of a QP follow the same rules", "[events]") {
  Rig rig;
  REQUIRE(rig.requester.modify({.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1},
                               IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY) == 0);
  REQUIRE(readable(rig.context->async_fd, patience));
  SECTION("unread") { CHECK(rig.requester.qp.reset() == 0); }
  SECTION("read") {
    ibv_async_event event{};
    REQUIRE(ibv_get_async_event(rig.context, &event) == 0);
    REQUIRE(event.event_type == IBV_EVENT_SQ_DRAINED);
    auto destroyed = std::async(std::launch::async, [&] { return rig.requester.qp.reset(); });
    CHECK(destroyed.wait_for(a_while) == std::future_status::timeout);
    ibv_ack_async_event(&event);
    CHECK(destroyed.get() == 0);
  }
  CHECK(!readable(rig.context->async_fd, a_while));
}

}  // namespace
}  // namespace metaroce::test
