// Memory windows of both types.
#include "tests/verbs/test_case.hpp"

namespace metaroce::test {
namespace {

struct Windowed : Rig {
  explicit Windowed(ibv_mw_type type) : window(ibv_alloc_mw(pd, type)) {}

  int bind_type_1(const ibv_mw_bind_info& what) const {
    ibv_mw_bind bind{7, IBV_SEND_SIGNALED, what};
    return ibv_bind_mw(responder.qp, window, &bind);
  }
  ibv_wc_status bind_type_2(const ibv_mw_bind_info& what) {
    key = ibv_inc_rkey(key);
    return responder.run(Request(IBV_WR_BIND_MW).binding(window, key, what));
  }
  ibv_wc_status write_through(uint32_t rkey, size_t offset = 1000, size_t length = 2000) const {
    return requester.run(write(local.sge(length)).at(region.address(offset), rkey));
  }

  // The region itself gives the peer no rights.
  Buffer region{pd, 8192, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND};
  const ibv_mw_bind_info info{region.mr, region.address(1000), 2000, IBV_ACCESS_REMOTE_WRITE};
  Owned<ibv_mw> window;
  uint32_t key = window->rkey;
};

TEST_CASE("A window of type 1", "[window]") {
  Windowed rig(IBV_MW_TYPE_1);
  const uint32_t unbound = rig.window->rkey;
  REQUIRE(rig.bind_type_1(rig.info) == 0);
  const ibv_wc bound = rig.responder.done();
  CHECK(bound.opcode == IBV_WC_BIND_MW);
  CHECK(bound.wr_id == 7);
  const uint32_t key = rig.window->rkey;
  REQUIRE(rig.write_through(key) == IBV_WC_SUCCESS);
  CHECK(rig.region.matches(rig.local, 2000, 1000));

  SECTION("has a new key") { CHECK(rig.write_through(unbound) == IBV_WC_REM_ACCESS_ERR); }
  SECTION("has bounds") { CHECK(rig.write_through(key, GENERATE(999, 1001)) == IBV_WC_REM_ACCESS_ERR); }
  SECTION("has rights of its own") {
    CHECK(rig.requester.run(read(rig.local.sge(8)).at(rig.info.addr, key)) == IBV_WC_REM_ACCESS_ERR);
  }
  SECTION("is no local key") {
    CHECK(rig.responder.run(write({rig.info.addr, 8, key}).at(rig.local)) == IBV_WC_LOC_PROT_ERR);
  }
  SECTION("holds its region until it is unbound") {
    CHECK(rig.region.mr.reset() == EBUSY);
    CHECK(ibv_rereg_mr(rig.region.mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, 0) != 0);
    REQUIRE(rig.bind_type_1({}) == 0);
    rig.responder.done();
    CHECK(rig.region.mr.reset() == 0);
    CHECK(rig.write_through(rig.window->rkey) == IBV_WC_REM_ACCESS_ERR);
  }
  SECTION("closes when it is freed") {
    REQUIRE(rig.window.reset() == 0);
    CHECK(rig.region.mr.reset() == 0);
    CHECK(rig.write_through(key) == IBV_WC_REM_ACCESS_ERR);
  }
  SECTION("cannot be invalidated") {
    CHECK(rig.responder.run(Request(IBV_WR_LOCAL_INV).immediate(key)) != IBV_WC_SUCCESS);
  }
  CHECK(rig.region.blank(0, 1000));
  CHECK(rig.region.blank(3000));
}

TEST_CASE("A window of type 2", "[window]") {
  Windowed rig(IBV_MW_TYPE_2);
  REQUIRE(rig.bind_type_2(rig.info) == IBV_WC_SUCCESS);
  REQUIRE(rig.write_through(rig.key) == IBV_WC_SUCCESS);
  CHECK(rig.region.matches(rig.local, 2000, 1000));

  SECTION("is invalidated locally, and can be bound again") {
    const uint32_t old = rig.key;
    rig.responder.post(Request(IBV_WR_LOCAL_INV).immediate(old));
    CHECK(rig.responder.done().opcode == IBV_WC_LOCAL_INV);
    REQUIRE(rig.bind_type_2({rig.region.mr, rig.info.addr, 2000,
                             IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_ZERO_BASED}) == IBV_WC_SUCCESS);
    CHECK(rig.requester.run(write(rig.local.sge(8, 100)).at(0, rig.key)) == IBV_WC_SUCCESS);
    CHECK(rig.region.matches(rig.local, 8, 1000, 100));
    CHECK(rig.write_through(old) == IBV_WC_REM_ACCESS_ERR);
  }
  SECTION("is invalidated by a send") {
    rig.responder.receive({rig.remote.sge(3000)});
    REQUIRE(rig.requester.run(Request(IBV_WR_SEND_WITH_INV, {rig.local.sge(3000)}).immediate(rig.key)) ==
            IBV_WC_SUCCESS);
    const ibv_wc received = rig.responder.done();
    CHECK(received.wc_flags == IBV_WC_WITH_INV);
    CHECK(received.invalidated_rkey == rig.key);
    CHECK(rig.region.mr.reset() == 0);
    CHECK(rig.write_through(rig.key) == IBV_WC_REM_ACCESS_ERR);
  }
  SECTION("cannot be bound while it is") { CHECK(rig.bind_type_2(rig.info) == IBV_WC_MW_BIND_ERR); }
  SECTION("serves only the QP that bound it") {
    const Pair other(rig, {});
    CHECK(other.requester.run(write(other.local.sge(8)).at(rig.info.addr, rig.key)) == IBV_WC_REM_ACCESS_ERR);
  }
}

TEST_CASE("No byte moves through a window once another QP has revoked it", "[window]") {
  const ibv_mw_type type = GENERATE(IBV_MW_TYPE_1, IBV_MW_TYPE_2);
  const Rig control;
  const Buffer& region = control.remote;
  const ibv_mw_bind_info whole{region.mr, region.address(), region.size(), IBV_ACCESS_REMOTE_WRITE};
  for (int round = 0; round < 10; ++round) {
    const Pair pair(control, {});
    const Owned window = ibv_alloc_mw(control.pd, type);
    const uint32_t key = ibv_inc_rkey(window->rkey);
    REQUIRE(pair.responder.run(Request(IBV_WR_BIND_MW).binding(window, key, whole)) == IBV_WC_SUCCESS);
    for (int i = 0; i < 30; ++i)
      pair.requester.post(write(pair.local.sge(region.size())).at(whole.addr, key));
    pair.requester.done();

    REQUIRE(control.responder.run(type == IBV_MW_TYPE_1
                                      ? Request(IBV_WR_BIND_MW).binding(window, ibv_inc_rkey(key), {})
                                      : Request(IBV_WR_LOCAL_INV).immediate(key)) == IBV_WC_SUCCESS);
    std::fill(region.begin(), region.end(), 0);
    for (int i = 1; i < 30; ++i) pair.requester.next();
    REQUIRE(region.blank());
  }
}

TEST_CASE("A bind must fit its region", "[window]") {
  Windowed rig(IBV_MW_TYPE_2);
  const Owned second_pd = ibv_alloc_pd(rig.context);
  const Buffer foreign(second_pd, 4096), unbindable(rig.pd, 4096, IBV_ACCESS_LOCAL_WRITE);
  const Buffer read_only(rig.pd, 4096, IBV_ACCESS_MW_BIND);
  const Buffer* const regions[] = {&foreign, &unbindable, &read_only, &rig.region};
  const Buffer& region = *regions[GENERATE(0, 1, 2, 3)];
  const size_t length = region.size() + (&region == &rig.region);
  CHECK(rig.bind_type_2({region.mr, region.address(), length, IBV_ACCESS_REMOTE_WRITE}) ==
        IBV_WC_MW_BIND_ERR);
}

TEST_CASE("A send cannot invalidate a region", "[window]") {
  const Rig rig;
  rig.responder.receive();
  CHECK(rig.requester.run(Request(IBV_WR_SEND_WITH_INV).immediate(rig.remote.mr->rkey)) ==
        IBV_WC_REM_ACCESS_ERR);
  CHECK(rig.responder.next().status != IBV_WC_SUCCESS);
}

TEST_CASE("A window has one of two types", "[window]") {
  const Device device;
  CHECK(refusal(ibv_alloc_mw(device.pd, static_cast<ibv_mw_type>(3))) == EINVAL);
}

}  // namespace
}  // namespace metaroce::test
