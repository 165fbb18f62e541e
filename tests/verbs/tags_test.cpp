// Tags (§10.6). These also run under loss.
#include <deque>

#include "tests/verbs/test_case.hpp"

namespace metaroce::test {
namespace {

// The tags of one QP, each with its own CQ and its own first sequence numbers.
struct Tagged : std::deque<Endpoint> {
  Tagged(const Device& device, uint32_t count) {
    emplace_back(device, Shape{.type = IBV_QPT_DRIVER});
    for (uint32_t tag = 1; tag < count; ++tag) emplace_back(device, shape_of(tag));
  }

  Shape shape_of(uint32_t tag) const {
    return {.type = IBV_QPT_DRIVER,
            .cap = {8, 8, 1, 1},
            .cq_depth = 16,
            .source_qpn = METAROCEDV_TAG_QPN(number(), tag),
            .psn = tag * 0x10101};
  }
  uint32_t number() const { return front().qp->qp_num; }

  // The other tags take each step's attributes first, and tag 0 then moves them all (§10.3).
  void connect(uint32_t peer) const {
    for (const ibv_qp_state step : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
      for (auto tag = begin() + 1; tag != end(); ++tag) {
        succeed(tag->modify(tag->attr(step, peer), tag->mask(step) & ~IBV_QP_STATE), "configuring a tag");
      }
      front().move_to(step, peer);
    }
  }
};

struct TaggedPair : Device {
  explicit TaggedPair(uint32_t count) : near(*this, count), far(*this, count) {
    local.fill();
    near.connect(far.number());
    far.connect(near.number());
  }

  Buffer local{pd, 1 << 20}, remote{pd, 1 << 20};
  Tagged near, far;
};

TEST_CASE("Each of 256 tags is a stream of its own", "[tags]") {
  const TaggedPair pair(256);
  for (uint32_t tag = 0; tag < 256; ++tag) {
    REQUIRE(pair.near[tag].qp->qp_num == METAROCEDV_TAG_QPN(pair.near.number(), tag));
    REQUIRE(pair.near[tag].qp->state == IBV_QPS_RTS);
    pair.far[tag].receive({pair.remote.sge(3000, tag * 3000)});
    pair.near[tag].post(send(pair.local.sge(3000, tag * 3000)));
  }
  for (uint32_t tag = 0; tag < 256; ++tag) {
    REQUIRE(pair.far[tag].done().qp_num == pair.far[tag].qp->qp_num);
    REQUIRE(pair.near[tag].done().qp_num == pair.near[tag].qp->qp_num);
  }
  CHECK(pair.remote.matches(pair.local, 256 * 3000));
}

TEST_CASE("A stalled tag holds up no other", "[tags]") {
  const TaggedPair pair(2);
  pair.near[0].post(send(pair.local.sge(500'000)));
  CHECK(pair.near[1].run(write(pair.local.sge(100'000)).at(pair.remote, 500'000)) == IBV_WC_SUCCESS);
  CHECK(pair.near[0].quiet());
  pair.far[0].receive({pair.remote.sge(500'000)});
  pair.near[0].done();
  CHECK(pair.remote.matches(pair.local, 500'000));
}

TEST_CASE("An error stays in its tag", "[tags]") {
  const TaggedPair pair(3);
  SECTION("asked for") { pair.near[1].move_to(IBV_QPS_ERR); }
  SECTION("found by the peer") {
    CHECK(pair.near[1].run(write(pair.local.sge(8)).at(0, 1)) == IBV_WC_REM_ACCESS_ERR);
  }
  CHECK(pair.near[1].state() == IBV_QPS_ERR);
  for (const size_t tag : {0, 2}) {
    CHECK(pair.near[tag].run(write(pair.local.sge(50'000)).at(pair.remote)) == IBV_WC_SUCCESS);
  }
  pair.near[0].move_to(IBV_QPS_ERR);
  CHECK(pair.near[2].state() == IBV_QPS_ERR);
}

TEST_CASE("One tag is reset and brought up again while the others work", "[tags]") {
  const TaggedPair pair(2);
  for (uint32_t round = 0; round < 3; ++round) {
    CAPTURE(round);
    std::ranges::fill(pair.remote, 0);
    // The old Send finds no receive, and must not take the new one.
    pair.near[1].post(send(pair.local.sge(5000, 600'000)));
    pair.near[0].post(write(pair.local.sge(200'000, 10'000)).at(pair.remote, 10'000));
    for (const Tagged* end : {&pair.near, &pair.far}) end->at(1).move_to(IBV_QPS_RESET);
    CHECK(pair.near[0].state() == IBV_QPS_RTS);
    CHECK(pair.near[1].state() == IBV_QPS_RESET);
    pair.far[1].connect(pair.near.number());
    pair.near[1].connect(pair.far.number());

    pair.far[1].receive({pair.remote.sge(10'000)});
    REQUIRE(pair.near[1].run(send(pair.local.sge(10'000))) == IBV_WC_SUCCESS);
    CHECK(pair.far[1].done().byte_len == 10'000);
    pair.near[0].done();
    CHECK(pair.remote.matches(pair.local, 210'000));
    CHECK(pair.near[1].quiet());
  }
}

TEST_CASE("A QP lasts as long as any of its tags", "[tags]") {
  TaggedPair pair(2);
  REQUIRE(pair.near[0].qp.reset() == 0);
  REQUIRE(pair.far[0].qp.reset() == 0);
  CHECK(pair.near[1].run(write(pair.local.sge(5000)).at(pair.remote)) == IBV_WC_SUCCESS);
}

TEST_CASE("A tag joins a QP that exists, in its PD, in RESET", "[tags]") {
  const Device device;
  const Owned other_pd = ibv_alloc_pd(device.context);
  const Tagged tagged(device, 2);
  ibv_qp_init_attr_ex attr = tagged[1].init_attr();
  const auto attempt = [&] { return refusal(ibv_create_qp_ex(device.context, &attr)); };

  CHECK(attempt() == EEXIST);
  attr.source_qpn = METAROCEDV_TAG_QPN(tagged.number() ^ 0x40, 2);
  CHECK(attempt() == EINVAL);
  attr.source_qpn = METAROCEDV_TAG_QPN(tagged.number(), 2);
  attr.pd = other_pd;
  CHECK(attempt() == EINVAL);

  attr.comp_mask &= ~IBV_QP_INIT_ATTR_PD;
  tagged[0].move_to(IBV_QPS_INIT);
  CHECK(attempt() == EINVAL);
  tagged[0].move_to(IBV_QPS_RESET);
  const Owned added = ibv_create_qp_ex(device.context, &attr);
  CHECK(added->pd == device.pd);
}

TEST_CASE("A tag that the peer lacks is never ready", "[tags]") {
  const Rig rig;
  Tagged near(rig, 2), far(rig, 1);
  near.connect(far.number());
  far.connect(near.number());
  near[1].post(write(rig.local.sge(8)).at(rig.remote, 8));
  CHECK(near[0].run(write(rig.local.sge(8)).at(rig.remote)) == IBV_WC_SUCCESS);
  CHECK(near[1].quiet());
  CHECK(rig.remote.blank(8));
}

}  // namespace
}  // namespace metaroce::test
