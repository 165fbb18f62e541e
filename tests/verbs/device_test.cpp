// The device and its port: queries, GIDs, events, and what is not supported.
#include <arpa/inet.h>
#include <array>
#include <filesystem>

#include "tests/verbs/test_case.hpp"

namespace metaroce::test {
namespace {

TEST_CASE("The device describes itself", "[device]") {
  const Device device;
  CHECK(metarocedv_is_supported(device.context->device));
  CHECK(device.limits.node_guid == ibv_get_device_guid(device.context->device));
  CHECK(device.limits.node_guid != 0);
  CHECK(device.limits.phys_port_cnt == 1);
  CHECK(device.limits.max_pkeys == 1);
  CHECK(device.limits.atomic_cap != IBV_ATOMIC_NONE);
  CHECK(device.limits.max_mcast_grp == 0);
  CHECK(device.extras.max_tags == 256);
  CHECK(device.extras.max_planes == 16);

  ibv_device_attr_ex extended{};
  REQUIRE(ibv_query_device_ex(device.context, nullptr, &extended) == 0);
  CHECK(extended.orig_attr.max_qp == device.limits.max_qp);
  CHECK(extended.hca_core_clock == 1'000'000);
  CHECK(extended.odp_caps.general_caps == 0);
  CHECK(extended.max_dm_size == 0);
}

TEST_CASE("metarocedv_query_device fills a structure of any size, and no more", "[device]") {
  const Device device;
  std::array<uint32_t, 8> words{1, 1, 1, 1, 1, 1, 1, 1};
  auto* attr = reinterpret_cast<metarocedv_device_attr*>(words.data());
  REQUIRE(metarocedv_query_device(device.context, attr, sizeof(uint32_t)) == 0);
  CHECK(words[0] == device.extras.max_tags);
  CHECK(words[1] == 1);
  REQUIRE(metarocedv_query_device(device.context, attr, sizeof words) == 0);
  CHECK(words.back() == 0);
}

TEST_CASE("The port follows its link", "[device]") {
  const Device device;
  ibv_port_attr port = device.port();
  CHECK(port.state == IBV_PORT_ACTIVE);
  CHECK(port.link_layer == IBV_LINK_LAYER_ETHERNET);
  CHECK(port.active_mtu == IBV_MTU_4096);
  CHECK(port.gid_tbl_len == 32);
  CHECK(port.pkey_tbl_len == 1);
  CHECK(port.active_speed * port.active_width != 0);
  CHECK(Device("eth1").port().active_mtu == IBV_MTU_1024);
  CHECK(ibv_query_port(device.context, 0, &port) == EINVAL);
  CHECK(ibv_query_port(device.context, 2, &port) == EINVAL);

  __be16 pkey = 0;
  REQUIRE(ibv_query_pkey(device.context, 1, 0, &pkey) == 0);
  CHECK(pkey == 0xffff);
}

TEST_CASE("Every GID carries traffic", "[device]") {
  const Device device;
  std::array<ibv_gid_entry, 32> table{};
  const ssize_t count = ibv_query_gid_table(device.context, table.data(), table.size(), 0);
  REQUIRE(count == 4);
  for (const ibv_gid_entry& entry : std::span(table).first(count)) {
    std::array<char, INET6_ADDRSTRLEN> address{};
    inet_ntop(AF_INET6, entry.gid.raw, address.data(), address.size());
    CAPTURE(address.data());
    CHECK(entry.gid_type == IBV_GID_TYPE_ROCE_V2);
    const Pair pair(device, {.address = address.data(), .mtu = IBV_MTU_4096});
    REQUIRE(pair.requester.run(write(pair.local.sge(20000)).at(pair.remote)) == IBV_WC_SUCCESS);
    CHECK(pair.remote.matches(pair.local, 20000));
  }
}

TEST_CASE("Losing and regaining the carrier raises port events", "[device]") {
  const Device device("eth1");
  shell("ip link set far1 down");
  CHECK(device.await_event(IBV_EVENT_PORT_ERR).element.port_num == 1);
  CHECK(device.port().state == IBV_PORT_DOWN);
  shell("ip link set far1 up");
  CHECK(device.await_event(IBV_EVENT_PORT_ACTIVE).element.port_num == 1);
  CHECK(device.port().state == IBV_PORT_ACTIVE);
}

TEST_CASE("A new address raises an event and becomes a working GID", "[device]") {
  const Device device("eth1");
  const ibv_gid added = gid_of("10.1.1.1");
  shell("ip address add 10.1.1.1/24 dev eth1");
  CHECK(device.await_event(IBV_EVENT_GID_CHANGE).element.port_num == 1);
  ibv_ah_attr from_added = device.vector("10.1.1.1");
  {
    const Pair pair(device, {.address = "10.1.1.1"});
    CHECK(pair.requester.run(write(pair.local.sge(100)).at(pair.remote)) == IBV_WC_SUCCESS);
  }
  shell("ip address delete 10.1.1.1/24 dev eth1");
  device.await_event(IBV_EVENT_GID_CHANGE);
  CHECK(!device.gid_index(added));
  CHECK(refusal(ibv_create_ah(device.pd, &from_added)) == EINVAL);
}

TEST_CASE("What is not built fails with EOPNOTSUPP", "[device]") {
  const Rig rig;
  ibv_qp* qp = rig.requester.qp;
  ibv_ece ece{.vendor_id = 1};
  CHECK(ibv_query_ece(qp, &ece) == EOPNOTSUPP);
  CHECK(ibv_set_ece(qp, &ece) == EOPNOTSUPP);
  CHECK(refusal(ibv_reg_dmabuf_mr(rig.pd, 0, 0, 0, -1, 0)) == EOPNOTSUPP);
  CHECK(refusal(ibv_reg_mr(rig.pd, rig.local.data(), 64, unsigned{IBV_ACCESS_ON_DEMAND})) == EOPNOTSUPP);

  const Endpoint datagram(rig, {.type = IBV_QPT_UD});
  const ibv_gid group = gid_of("ff0e::1");
  CHECK(ibv_attach_mcast(datagram.qp, &group, 0) == EOPNOTSUPP);
  ibv_ah_attr to_group = rig.vector("fd00::1", "ff0e::1");
  CHECK(refusal(ibv_create_ah(rig.pd, &to_group)) == EOPNOTSUPP);

  ibv_xrcd_init_attr xrcd{};
  CHECK(refusal(ibv_open_xrcd(rig.context, &xrcd)) == EOPNOTSUPP);
  for (const ibv_qp_type type : {IBV_QPT_UC, IBV_QPT_XRC_SEND, IBV_QPT_RAW_PACKET}) {
    ibv_qp_init_attr_ex attr = rig.requester.init_attr();
    attr.qp_type = type;
    CHECK(refusal(ibv_create_qp_ex(rig.context, &attr)) == EOPNOTSUPP);
  }
  for (const int mask : {IBV_QP_ALT_PATH, IBV_QP_PATH_MIG_STATE, IBV_QP_CAP, IBV_QP_RATE_LIMIT}) {
    CHECK(rig.requester.modify({}, mask) == EOPNOTSUPP);
  }
  CHECK(ibv_query_qp_data_in_order(qp, IBV_WR_RDMA_WRITE, 0) == 0);
}

TEST_CASE("Opening, using and closing a device leaks no descriptor", "[device]") {
  const auto use_and_count = [] {
    {
      const Rig rig;
      const Owned channel = ibv_create_comp_channel(rig.context);
      const Owned cq = rig.make_cq(1, channel);
      REQUIRE(rig.requester.run(write(rig.local.sge(8)).at(rig.remote)) == IBV_WC_SUCCESS);
    }
    // Sockets belong to a bounded pool that outlives any one context.
    size_t count = 0;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd"))
      count += !entry.is_socket();
    return count;
  };
  const size_t first = use_and_count();
  CHECK(use_and_count() == first);
}

}  // namespace
}  // namespace metaroce::test
