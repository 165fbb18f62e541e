// Protection domains and regions.
#include <sys/mman.h>

#include "tests/verbs/test_case.hpp"

namespace metaroce::test {
namespace {

TEST_CASE("A PD outlives what was made in it", "[memory]") {
  Device device;
  const Pages pages(4096);
  const auto check_holds = [&](auto object) {
    CHECK(device.pd.reset() == EBUSY);
    CHECK(object.reset() == 0);
    CHECK(device.pd.reset() == 0);
  };
  SECTION("a region") { check_holds(Owned(ibv_reg_mr(device.pd, pages.data(), 1, 0))); }
  SECTION("a window") { check_holds(Owned(ibv_alloc_mw(device.pd, IBV_MW_TYPE_1))); }
  SECTION("an address handle") {
    ibv_ah_attr vector = device.vector();
    check_holds(Owned(ibv_create_ah(device.pd, &vector)));
  }
  SECTION("an SRQ") {
    ibv_srq_init_attr attr{.attr = {1, 1}};
    check_holds(Owned(ibv_create_srq(device.pd, &attr)));
  }
  SECTION("a QP") {
    Endpoint endpoint(device);
    check_holds(std::move(endpoint.qp));
  }
}

TEST_CASE("Registration checks the access and the mapping", "[memory]") {
  const Device device;
  const Pages pages(3 * 4096);
  const auto attempt = [&](size_t length, unsigned access) {
    ibv_mr* mr = ibv_reg_mr(device.pd, pages.data(), length, access);
    return mr ? ibv_dereg_mr(mr) : errno;
  };
  CHECK(attempt(pages.size(), all_access | IBV_ACCESS_RELAXED_ORDERING) == 0);
  CHECK(attempt(1, IBV_ACCESS_REMOTE_WRITE) == EINVAL);
  CHECK(attempt(1, IBV_ACCESS_REMOTE_ATOMIC) == EINVAL);
  CHECK(attempt(1, 1 << 15) == EINVAL);
  CHECK(attempt(SIZE_MAX, 0) == EINVAL);
  CHECK(refusal(ibv_reg_mr_iova(device.pd, pages.data(), 4096, UINT64_MAX - 4094, 0)) == EINVAL);

  REQUIRE(mprotect(pages.data() + 4096, 4096, PROT_READ) == 0);
  CHECK(attempt(4096, all_access) == 0);
  CHECK(attempt(4097, all_access) == EFAULT);
  CHECK(attempt(pages.size(), IBV_ACCESS_REMOTE_READ) == 0);
  REQUIRE(mprotect(pages.data() + 4096, 4096, PROT_NONE) == 0);
  CHECK(attempt(pages.size(), 0) == EFAULT);
  CHECK(refusal(ibv_reg_mr(device.pd, nullptr, 4096, 0)) == EFAULT);
}

TEST_CASE("Keys are never 0, and a stale one opens nothing", "[memory]") {
  Rig rig;
  const uint32_t stale = rig.remote.mr->rkey;
  CHECK(stale != 0);
  REQUIRE(rig.remote.mr.reset() == 0);
  const Owned again = ibv_reg_mr(rig.pd, rig.remote.data(), rig.remote.size(), all_access);
  CHECK(rig.requester.run(write(rig.local.sge(8)).at(rig.remote.address(), stale)) == IBV_WC_REM_ACCESS_ERR);
  CHECK(rig.remote.blank());
}

TEST_CASE("A region is addressed by its iova, on both sides", "[memory]") {
  const Rig rig;
  const auto [iova, access] = GENERATE(std::pair<uint64_t, unsigned>(0x7000'0000'0123, all_access),
                                       std::pair<uint64_t, unsigned>(0, all_access));
  const Owned source = ibv_reg_mr_iova(rig.pd, rig.local.data(), 8192, iova, access);
  const Owned target = ibv_reg_mr_iova(rig.pd, rig.remote.data(), 8192, iova, access);
  const ibv_sge data{iova + 10, 5000, source->lkey};
  REQUIRE(rig.requester.run(write(data).at(iova + 100, target->rkey)) == IBV_WC_SUCCESS);
  CHECK(rig.remote.matches(rig.local, 5000, 100, 10));
  CHECK(rig.requester.run(write(data).at(rig.remote.address(), target->rkey)) == IBV_WC_REM_ACCESS_ERR);
}

TEST_CASE("A zero-based region starts at 0", "[memory]") {
  const Rig rig;
  const Buffer target(rig.pd, 4096, all_access | IBV_ACCESS_ZERO_BASED);
  REQUIRE(rig.requester.run(write(rig.local.sge(16)).at(32, target.mr->rkey)) == IBV_WC_SUCCESS);
  CHECK(target.matches(rig.local, 16, 32));
}

TEST_CASE("Re-registration", "[memory]") {
  const Rig rig;
  Owned other_pd = ibv_alloc_pd(rig.context);
  const Pages moved(4096);
  const Buffer target(rig.pd, 4096);
  const auto change = [&](int what, unsigned access = 0) {
    return ibv_rereg_mr(target.mr, what, other_pd, moved.data(), moved.size(), access);
  };
  const auto write_to = [&](const Pages& pages) {
    return rig.requester.run(write(rig.local.sge(64)).at(pages.address(), target.mr->rkey));
  };

  SECTION("takes a right away") {
    REQUIRE(change(IBV_REREG_MR_CHANGE_ACCESS, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING) == 0);
    CHECK(write_to(target) == IBV_WC_REM_ACCESS_ERR);
  }
  SECTION("moves the range") {
    REQUIRE(change(IBV_REREG_MR_CHANGE_TRANSLATION) == 0);
    CHECK(write_to(moved) == IBV_WC_SUCCESS);
    CHECK(moved.matches(rig.local, 64));
    CHECK(write_to(target) == IBV_WC_REM_ACCESS_ERR);
  }
  SECTION("moves it to another PD") {
    REQUIRE(change(IBV_REREG_MR_CHANGE_PD) == 0);
    CHECK(other_pd.reset() == EBUSY);
    CHECK(write_to(target) == IBV_WC_REM_ACCESS_ERR);
  }
  SECTION("changes nothing when it fails") {
    REQUIRE(mprotect(moved.data(), moved.size(), PROT_NONE) == 0);
    CHECK(change(IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_PD) == IBV_REREG_MR_ERR_CMD);
    CHECK(errno == EFAULT);
    CHECK(change(IBV_REREG_MR_CHANGE_ACCESS, IBV_ACCESS_REMOTE_WRITE) == IBV_REREG_MR_ERR_CMD);
    CHECK(errno == EINVAL);
    CHECK(other_pd.reset() == 0);
    CHECK(write_to(target) == IBV_WC_SUCCESS);
  }
}

}  // namespace
}  // namespace metaroce::test
