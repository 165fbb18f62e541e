// Which interface a packet leaves by, in a network namespace with two on one subnet.
#include <net/if.h>
#include <sched.h>

#include <fstream>

#include "tests/link/support.hpp"

namespace metaroce::link::test {
namespace {

constexpr int no_namespaces = 77;

// Neighbours are fixed, so that packets leave although nobody is there.
constexpr const char* layout = R"(set -e; PATH=$PATH:/usr/sbin:/sbin
ip link set lo up
for n in 1 2; do
  ip link add near$n type veth peer name far$n
  ip link set near$n up; ip link set far$n up
  ip address add 10.0.0.$n/24 dev near$n
  for prefix in fd00 fe80; do ip address add $prefix::$n/64 dev near$n nodad; done
  for peer in 10.0.0.9 fd00::9 fe80::9; do ip neighbour add $peer lladdr 02:00:00:00:00:09 dev near$n; done
  until ip link show near$n | grep -q 'state UP' && ip -6 route show table local | grep -q fe80::$n; do
    sleep 0.05
  done
done
ip route add 10.5.0.0/16 via 10.0.0.9 dev near2
ip route add 10.6.0.0/16 nexthop via 10.0.0.9 dev near1 nexthop via 10.0.0.9 dev near2
ip address add 10.7.0.1/32 dev lo
for route in '10.8.0.0/16 via 10.0.0.9' 'fd08::/16 via fd00::9'; do
  ip route add $route dev near1 metric 10; ip route add $route dev near2 metric 20
done
ip route add 10.9.0.0/16 via 10.0.0.9 dev near1; ip route add 10.10.0.0/16 via 10.0.0.9 dev near1
ip route add 10.9.0.0/16 via 10.0.0.9 dev near2 table 7; ip rule add oif near2 table 7
ip route add 10.10.0.0/16 via 10.0.0.9 dev near2 table 8; ip rule add fwmark 8 table 8
echo 1 > /proc/sys/net/ipv4/fib_multipath_hash_policy
)";

bool enter_namespace() {
  const uid_t user = geteuid();
  if (unshare(CLONE_NEWNET) == 0) return true;
  if (unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) return false;
  return (std::ofstream("/proc/self/uid_map") << "0 " << user << " 1" << std::flush).good();
}

uint64_t bytes_sent_by(const std::string& interface) {
  std::ifstream table("/proc/self/net/dev");
  std::string word;
  while (table >> word && word != interface + ":") {
  }
  uint64_t figure = 0;
  for (int column = 0; column < 9; ++column) table >> figure;
  return figure;
}

// A bit for each interface that carried a share of 64 packets from 64 ports.
int exits(const char* local, const char* remote, const char* interface, size_t size = 1400) {
  const std::array before{bytes_sent_by("near1"), bytes_sent_by("near2")};
  Loop loop(64);
  const wire::Path path{address(local), address(remote), static_cast<int>(if_nametoindex(interface))};
  for (uint16_t entropy = 0; entropy < 64; ++entropy) send(*loop.link, {path, entropy}, {packet(0, size)});
  return (bytes_sent_by("near1") > before[0] + 5000) | (bytes_sent_by("near2") > before[1] + 5000) << 1;
}

bool is_delivered_here(const char* local, const char* remote) {
  Loop loop;
  send(*loop.link, {{address(local), address(remote), static_cast<int>(if_nametoindex("near1"))}},
       {packet(0)});
  return receive(*loop.link, 1).at(0).route.path.interface == static_cast<int>(if_nametoindex("near2"));
}

// Over IPv6, each interface that must be named has sockets of its own.
bool knows_source_port_before_sending() {
  Loop loop;
  const auto route = [](const char* local, const char* interface) {
    return wire::Route{{address(local), address("fd00::9"), static_cast<int>(if_nametoindex(interface))}};
  };
  const wire::Route first = route("fd00::1", "near1"), second = route("fd00::2", "near2");
  send(*loop.link, first, {packet(0)});
  const uint16_t port = loop.link->source_port(second);
  send(*loop.link, second, {packet(0)});
  return port == loop.link->source_port(second) && port != loop.link->source_port(first);
}

TEST_CASE("A packet leaves by its path's interface if that has a route for it, and else by the routes") {
  Child child([] {
    if (!enter_namespace()) return no_namespaces;
    if (std::system(layout) != 0) return 100;
    const std::array results{
        exits("10.0.0.1", "10.0.0.9", "near1") == 1,
        exits("10.0.0.2", "10.0.0.9", "near2") == 2,
        exits("fd00::1", "fd00::9", "near1") == 1,
        exits("fd00::2", "fd00::9", "near2") == 2,
        exits("fe80::1", "fe80::9", "near1") == 1,
        exits("fe80::2", "fe80::9", "near2") == 2,
        exits("10.0.0.1", "10.5.0.1", "near1") == 2,
        exits("10.7.0.1", "10.6.0.1", "lo") == 3,
        exits("10.0.0.1", "10.0.0.9", "near1", 1600) == 0,  // Nothing fragments.
        exits("fd00::1", "fd00::9", "near1", 1600) == 0,
        is_delivered_here("10.0.0.1", "10.0.0.2"),
        is_delivered_here("fd00::1", "fd00::2"),
        exits("10.0.0.2", "10.8.0.1", "near2") == 2,
        exits("fd00::2", "fd08::1", "near2") == 2,
        exits("10.0.0.2", "10.6.0.1", "near2") == 2,
        exits("10.0.0.2", "10.9.0.1", "near2") == 2,
        exits("10.0.0.2", "10.10.0.1", "near2") == 1,
        knows_source_port_before_sending(),
    };
    const auto wrong = std::ranges::find(results, false);
    return wrong == results.end() ? 0 : static_cast<int>(wrong - results.begin()) + 1;
  });
  const int first_wrong = child.wait();
  if (first_wrong == no_namespaces) {
    WARN("This user cannot make a network namespace.");
  } else {
    CHECK(first_wrong == 0);
  }
}

}  // namespace
}  // namespace metaroce::link::test
