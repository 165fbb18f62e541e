// Several address pairs for one QP (§10.8), draining, and profiles (§10.2).
#include <algorithm>

#include "tests/verbs/test_case.hpp"

namespace metaroce::test {
namespace {

// 10.0.0.2 and its like are on eth0's subnets, where nobody answers.
struct Planes : Rig {
  Planes() {
    near.move_to(IBV_QPS_INIT);
    far.connect(near.qp->qp_num);
  }

  int append(const ibv_ah_attr& vector) const { return near.modify({.ah_attr = vector}, IBV_QP_AV); }
  int finish() const {
    const int error =
        near.modify(near.attr(IBV_QPS_RTR, far.qp->qp_num), near.mask(IBV_QPS_RTR) & ~IBV_QP_AV);
    if (!error) near.connect();
    return error;
  }
  bool carries() const {
    std::ranges::fill(remote, 0);
    return near.run(write(local.sge(local.size())).at(remote)) == IBV_WC_SUCCESS &&
           remote.matches(local, local.size());
  }

  Endpoint near{*this, {.type = either_type()}}, far{*this, {.type = near.shape.type}};
};

TEST_CASE("Address pairs are appended, so one that works is enough", "[planes]") {
  const Planes rig;
  CHECK(rig.finish() == EINVAL);
  const bool working_first = GENERATE(true, false);
  REQUIRE(rig.append(rig.vector("10.0.0.1", working_first ? "10.0.0.1" : "10.0.0.2")) == 0);
  REQUIRE(rig.append(rig.vector("10.0.1.1", working_first ? "10.0.1.2" : "10.0.1.1")) == 0);
  REQUIRE(rig.finish() == 0);
  CHECK(rig.carries());
  CHECK(rig.append(rig.vector()) == EINVAL);
}

TEST_CASE("A QP takes max_planes pairs, and ignores one that it has", "[planes]") {
  const Planes rig;
  const auto plane = [&](uint32_t host) {
    return rig.vector("10.0.0.1", ("10.0.0." + std::to_string(host)).c_str());
  };
  for (uint32_t host = 1; host <= rig.extras.max_planes; ++host) {
    REQUIRE(rig.append(plane(host)) == 0);
    REQUIRE(rig.append(plane(1)) == 0);
  }
  CHECK(rig.append(plane(rig.extras.max_planes + 1)) != 0);
  CHECK(rig.finish() == 0);
}

TEST_CASE("Pools pair each local address with each remote one", "[planes]") {
  const Planes rig;
  ibv_ah_attr local = rig.vector(), remote = rig.vector("10.0.0.1", "10.0.0.2");
  std::ranges::fill(local.grh.dgid.raw, 0xff);
  remote.port_num = remote.grh.sgid_index = UINT8_MAX;
  REQUIRE(rig.append(local) == 0);
  CHECK(rig.finish() == EINVAL);
  REQUIRE(rig.append(remote) == 0);
  remote.grh.dgid = gid_of("10.0.1.1");
  REQUIRE(rig.append(remote) == 0);
  remote.grh.dgid = local.grh.dgid;
  CHECK(rig.append(remote) == EINVAL);
  REQUIRE(rig.finish() == 0);
  CHECK(rig.carries());
}

TEST_CASE("A plane may start on another interface", "[planes]") {
  const Planes rig;
  const ibv_gid other = gid_of("10.1.0.1"), not_ours = gid_of("10.9.9.9");
  // A plane whose address the host lacks is down until it appears.
  REQUIRE(metarocedv_add_plane(rig.near.qp, &not_ours, &other) == 0);
  REQUIRE(metarocedv_add_plane(rig.near.qp, &other, &other) == 0);
  REQUIRE(rig.finish() == 0);
  CHECK(rig.carries());
  CHECK(metarocedv_add_plane(rig.near.qp, &other, &other) == EINVAL);
}

TEST_CASE("A QP lives through the draining of one of its addresses", "[planes]") {
  const Planes rig;
  REQUIRE(rig.append(rig.vector("10.0.0.1")) == 0);
  REQUIRE(rig.append(rig.vector("10.0.1.1")) == 0);
  REQUIRE(rig.finish() == 0);
  const ibv_gid second = gid_of("10.0.1.1");
  for (const bool drained : {false, true, false}) {
    REQUIRE(metarocedv_drain(rig.context, &second, drained) == 0);
    CHECK(rig.carries());
  }
}

TEST_CASE("A QP's profile is set by key before RTR, and a refusal is explained", "[planes]") {
  const Planes rig;
  char message[200]{};
  const auto set = [&](const char* key, const char* value) {
    return metarocedv_set_qp_option(rig.near.qp, key, value, message, sizeof message);
  };
  for (const auto& [key, value] :
       {std::make_pair("tx_flowz", "4"), {"tx_flows", "many"}, {"profile", "absent"}}) {
    CHECK(set(key, value) == EINVAL);
    CHECK(std::string(message).find(key) != std::string::npos);
  }
  CHECK(metarocedv_set_qp_option(rig.near.qp, "tx_flowz", "4", nullptr, 0) == EINVAL);
  CHECK(set("tx_flows", "4") == 0);
  REQUIRE(rig.append(rig.vector()) == 0);
  REQUIRE(rig.finish() == 0);
  CHECK(set("tx_flows", "8") == EBUSY);
  CHECK(rig.carries());
}

}  // namespace
}  // namespace metaroce::test
