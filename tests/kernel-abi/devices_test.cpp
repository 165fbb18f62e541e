#include "kernel-abi/devices.hpp"

#include <set>

#include "kernel-abi/tree.hpp"
#include "tests/support/catch.hpp"

using namespace metaroce;
using namespace metaroce::kernel_abi;
using Names = std::vector<std::string>;

namespace {

wire::Address address(const std::string& text) { return *wire::Address::parse(text); }

netdev::Interface interface(const std::string& name, int index, const Names& addresses, bool up = true) {
  netdev::Interface made{.name = name, .index = index, .up = up, .carrier = up, .loopback = name == "lo"};
  for (const std::string& each : addresses) made.addresses.push_back(address(each));
  return made;
}

struct Host {
  std::vector<netdev::Interface> interfaces{interface("lo", 1, {"127.0.0.1"}),
                                            interface("veth", 2, {"fe80::1"}),
                                            interface("eth0", 3, {"10.0.0.1", "fd00::1"}),
                                            interface("eth01", 4, {"10.1.0.1"}),
                                            interface("bare", 5, {}),
                                            interface("down", 6, {"10.2.0.1"}, false)};
  DeviceTable table{{}};

  std::vector<Device> devices() {
    return table.update(interfaces, [] { return 4; });
  }

  Names names() {
    Names all;
    for (const Device& device : devices()) all.push_back(device.interface.name);
    return all;
  }
};

}  // namespace

TEST_CASE_METHOD(Host, "devices are the usable interfaces, the default route's first") {
  CHECK(names() == Names{"eth01", "eth0"});
}

TEST_CASE_METHOD(Host, "link-local interfaces, and then loopback, are devices when there is no other") {
  interfaces.erase(interfaces.begin() + 2, interfaces.begin() + 4);
  CHECK(names() == Names{"veth"});
  interfaces.erase(interfaces.begin() + 1);
  CHECK(names() == Names{"lo"});
}

TEST_CASE_METHOD(Host, "the setting chooses devices and their order") {
  table = DeviceTable({"down", "absent", "lo", "down"});
  CHECK(names() == Names{"down", "lo"});
}

TEST_CASE_METHOD(Host, "a device outlasts its link going down, but not its interface") {
  devices();
  interfaces[2] = interface("eth0", 3, {}, false);
  interfaces[5].up = true;
  CHECK(names() == Names{"eth01", "eth0", "down"});
  interfaces.erase(interfaces.begin() + 2);
  CHECK(names() == Names{"eth01", "down"});
}

TEST_CASE_METHOD(Host, "beside a way to other hosts, no bridge of containers and no tunnel is a device") {
  interfaces[2].ethernet = true;
  interfaces.push_back(interface("docker0", 7, {"172.17.0.1"}));
  interfaces.back().ethernet = interfaces.back().internal = true;
  interfaces.push_back(interface("wg0", 8, {"10.9.0.1"}));
  for (int call = 0; call < 2; ++call) CHECK(names() == Names{"eth01", "eth0"});
  table = DeviceTable({});
  interfaces.erase(interfaces.begin() + 2, interfaces.begin() + 4);
  for (int call = 0; call < 2; ++call) CHECK(names() == Names{"wg0"});
  interfaces.pop_back();
  CHECK(names() == Names{"docker0"});
}

TEST_CASE_METHOD(Host, "a device keeps its name until another interface takes that") {
  devices();
  interfaces[2].name = "lan";
  CHECK(devices()[1].name() == "metaroce_eth0");
  interfaces.push_back(interface("eth0", 7, {"10.7.0.1"}));
  CHECK(devices()[1].name() == "metaroce_lan");
  CHECK(devices()[2].name() == "metaroce_eth0");
}

TEST_CASE_METHOD(Host, "an address keeps its GID index") {
  CHECK(devices()[1].gid_index(address("fd00::1")) == 1);
  interfaces[2] = interface("eth0", 3, {"fd00::1"});
  CHECK(devices()[1].gids[0].is_unspecified());
  interfaces[2] = interface("eth0", 3, {"10.0.0.2", "10.0.0.3", "fd00::1"});
  const Device device = devices()[1];
  CHECK(device.gid_index(address("10.0.0.2")) == 0);
  CHECK(device.gid_index(address("fd00::1")) == 1);
  CHECK(device.gid_index(address("10.0.0.3")) == 2);
  CHECK(!device.gid_index({}));
}

TEST_CASE_METHOD(Host, "addresses beyond the GID table are left out") {
  for (int i = 2; i < 50; ++i) interfaces[3].addresses.push_back(address("10.1.0." + std::to_string(i)));
  CHECK(devices()[0].gids.back() == address("10.1.0.32"));
}

TEST_CASE_METHOD(Host, "GUIDs differ though MAC addresses do not") {
  std::set<std::array<uint8_t, 8>> guids{{}};
  for (const Device& device : devices()) guids.insert(device.guid);
  CHECK(guids.size() == 3);
}

TEST_CASE_METHOD(Host, "the tree tells apart names that begin alike") {
  const auto find = [&](const std::string& path) {
    return find_node(devices(), "/sys/class/infiniband" + path, nullptr);
  };
  CHECK(find("")->children.size() == 2);
  CHECK(find("/metaroce_eth0/ports/1/gids/0")->text == "0000:0000:0000:0000:0000:ffff:0a00:0001\n");
  CHECK(find("/metaroce_eth01/ports/1/gids/0")->text == "0000:0000:0000:0000:0000:ffff:0a01:0001\n");
  CHECK(find("/metaroce_eth0/ports/1/gids")->children.size() == gid_table_length);
  CHECK(find("/metaroce_eth0/ports/1/gids/3")->children.empty());
  for (const char* path :
       {"/metaroce_eth", "/metaroce_eth0/ports/1/gids/32", "/metaroce_eth0/ports/10", "_cm"})
    CHECK(!find(path));
}
