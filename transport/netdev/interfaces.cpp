#include "transport/netdev/interfaces.hpp"

#include <fnmatch.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <netlink/netlink.h>
#include <netlink/route/addr.h>
#include <netlink/route/link.h>
#include <netlink/route/route.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>
#include <ranges>
#include <set>
#include <string_view>

#include "transport/netdev/netlink.hpp"
#include "transport/os/fd.hpp"

namespace metaroce::netdev {
namespace {

// Visits each object of the cache that `fetch` makes.
template <class Object>
void dump(auto fetch, auto visit) {
  nl_cache* cache = nullptr;
  check(fetch(&cache));
  const std::unique_ptr<nl_cache, decltype(&nl_cache_free)> owner(cache, nl_cache_free);
  for (nl_object* object = nl_cache_get_first(cache); object; object = nl_cache_get_next(object)) {
    visit(reinterpret_cast<Object*>(object));
  }
}

// Whether it is a NIC, or takes its speed from the NICs beneath it.
bool has_speed(const Interface& interface, std::span<const Interface> all) {
  if (interface.kind == "bridge") return !nics_of(interface, all).empty();
  return std::set<std::string_view>{"", "bond", "team", "vlan", "macvlan", "ipvlan"}.contains(interface.kind);
}

// Only its name tells a container engine's bridge from one whose port is a container's way out.
bool is_internal(const Interface& interface, std::span<const Interface> all) {
  constexpr std::array patterns{"docker*",   "br-????????????", "virbr*",       "podman*",  "cni*",
                                "lx[cd]br*", "incusbr*",        "flannel*",     "cilium_*", "vxlan.calico",
                                "tunl0",     "kube-*",          "nodelocaldns", "vboxnet*", "vmnet*"};
  const auto matches = [&](const char* pattern) { return fnmatch(pattern, interface.name.c_str(), 0) == 0; };
  if (interface.kind == "bridge" && std::ranges::count(all, interface.index, &Interface::master) == 0)
    return true;
  return std::ranges::any_of(patterns, matches) &&
         (interface.kind != "bridge" || nics_of(interface, all).empty());
}

uint32_t speed_of(const std::string& name, int socket) {
  ethtool_cmd command{.cmd = ETHTOOL_GSET};
  ifreq request{};
  name.copy(request.ifr_name, sizeof request.ifr_name - 1);
  request.ifr_data = reinterpret_cast<char*>(&command);
  if (ioctl(socket, SIOCETHTOOL, &request) != 0) return 0;
  const uint32_t speed = ethtool_cmd_speed(&command);
  return speed == static_cast<uint32_t>(SPEED_UNKNOWN) ? 0 : speed;
}

Interface describe(rtnl_link* link) {
  const unsigned flags = rtnl_link_get_flags(link);
  // IFF_RUNNING follows the carrier up to a second late, and <net/if.h> lacks IFF_LOWER_UP.
  constexpr unsigned lower_up = 1U << 16;
  Interface result{
      .name = rtnl_link_get_name(link),
      .index = rtnl_link_get_ifindex(link),
      .up = (flags & IFF_UP) != 0,
      .carrier = (flags & lower_up) != 0,
      .loopback = (flags & IFF_LOOPBACK) != 0,
      .mtu = rtnl_link_get_mtu(link),
      .ethernet = rtnl_link_get_arptype(link) == ARPHRD_ETHER,
      .master = rtnl_link_get_master(link),
  };
  if (const char* const kind = rtnl_link_get_type(link)) result.kind = kind;
  // A veth names its peer here, and an index of another namespace means nothing in this one.
  if (int32_t space = 0; result.kind != "veth" && rtnl_link_get_link_netnsid(link, &space) != 0)
    result.parent = rtnl_link_get_link(link);
  nl_addr* const mac = rtnl_link_get_addr(link);
  if (mac && nl_addr_get_len(mac) == result.mac.size()) {
    std::memcpy(result.mac.data(), nl_addr_get_binary_addr(mac), result.mac.size());
  }
  return result;
}

std::optional<wire::Address> usable(rtnl_addr* address) {
  nl_addr* const local = rtnl_addr_get_local(address);
  if (!local || (rtnl_addr_get_flags(address) & (IFA_F_TENTATIVE | IFA_F_DADFAILED))) return std::nullopt;
  const void* const bytes = nl_addr_get_binary_addr(local);
  if (rtnl_addr_get_family(address) == AF_INET) return wire::Address::from_v4(bytes);
  if (rtnl_addr_get_family(address) == AF_INET6) return wire::Address::from_bytes(bytes);
  return std::nullopt;
}

bool is_link_local(const wire::Address& address) {
  return address.is_link_local_v6() ||
         (address.is_v4() && address.bytes[12] == 169 && address.bytes[13] == 254);
}

// Programs take the first GID, so an address that may not last, or not reach the peer, comes late.
int rank(const wire::Address& address, unsigned flags) {
  const bool is_passing = !address.is_v4() && (flags & (IFA_F_TEMPORARY | IFA_F_DEPRECATED)) != 0;
  return !address.is_v4() + is_passing + (is_link_local(address) ? 3 : 0);
}

}  // namespace

bool Interface::is_routable() const { return !addresses.empty() && !is_link_local(addresses[0]); }

std::vector<const Interface*> nics_of(const Interface& interface, std::span<const Interface> all) {
  std::vector<const Interface*> nics, beneath{&interface};
  for (size_t i = 0; i < beneath.size(); ++i) {
    const Interface& upper = *beneath[i];
    if (upper.kind.empty() && upper.ethernet) nics.push_back(&upper);
    for (const Interface& each : all) {
      const bool is_lower = each.master == upper.index || each.index == upper.parent;
      if (is_lower && std::ranges::count(beneath, &each) == 0) beneath.push_back(&each);
    }
  }
  return nics;
}

std::vector<Interface> list_interfaces(Speeds speeds, wire::Framing framing) {
  const Netlink netlink = connect_netlink();
  std::vector<Interface> all;
  dump<rtnl_link>([&](nl_cache** cache) { return rtnl_link_alloc_cache(netlink.get(), AF_UNSPEC, cache); },
                  [&](rtnl_link* link) { all.push_back(describe(link)); });
  std::ranges::sort(all, {}, &Interface::index);
  for (Interface& each : all) {
    each.internal = is_internal(each, all);
    if (speeds == Speeds::ask && has_speed(each, all))
      each.speed_mbps = speed_of(each.name, nl_socket_get_fd(netlink.get()));
  }
  if (framing != wire::Framing::udp) {
    for (Interface& each : all) {
      each.framing = framing;
      if (each.ethernet || each.loopback) each.addresses = {wire::gid_of(each.mac)};
    }
    return all;
  }
  std::multimap<int, std::pair<int, wire::Address>> by_rank;
  dump<rtnl_addr>([&](nl_cache** cache) { return rtnl_addr_alloc_cache(netlink.get(), cache); },
                  [&](rtnl_addr* entry) {
                    if (const auto address = usable(entry)) {
                      by_rank.insert({rank(*address, rtnl_addr_get_flags(entry)),
                                      {rtnl_addr_get_ifindex(entry), *address}});
                    }
                  });
  for (const auto& [index, address] : std::views::values(by_rank)) {
    const auto owner = std::ranges::find(all, index, &Interface::index);
    // One address may be there twice, with different prefix lengths.
    if (owner != all.end() && std::ranges::count(owner->addresses, address) == 0)
      owner->addresses.push_back(address);
  }
  return all;
}

int default_route_interface() {
  const Netlink netlink = connect_netlink();
  for (const int family : {AF_INET, AF_INET6}) {
    std::set<std::pair<uint32_t, int>> by_metric;
    dump<rtnl_route>(
        [&](nl_cache** cache) { return rtnl_route_alloc_cache(netlink.get(), family, 0, cache); },
        [&](rtnl_route* route) {
          if (rtnl_route_get_table(route) != RT_TABLE_MAIN) return;
          if (rtnl_route_get_type(route) != RTN_UNICAST) return;
          if (nl_addr_get_prefixlen(rtnl_route_get_dst(route)) != 0) return;
          if (rtnl_nexthop* const hop = rtnl_route_nexthop_n(route, 0)) {
            by_metric.emplace(rtnl_route_get_priority(route), rtnl_route_nh_get_ifindex(hop));
          }
        });
    if (!by_metric.empty()) return by_metric.begin()->second;
  }
  return 0;
}

// Connecting a UDP socket sends nothing, and applies every rule that a packet would meet.
std::optional<wire::Address> source_for(const wire::Address& destination, int interface) {
  const bool v4 = destination.is_v4();
  sockaddr_in in{.sin_family = AF_INET};
  sockaddr_in6 in6{.sin6_family = AF_INET6, .sin6_scope_id = static_cast<uint32_t>(interface)};
  std::memcpy(&in.sin_addr, &destination.bytes[12], sizeof in.sin_addr);
  std::memcpy(&in6.sin6_addr, destination.bytes.data(), sizeof in6.sin6_addr);
  auto* const name = v4 ? reinterpret_cast<sockaddr*>(&in) : reinterpret_cast<sockaddr*>(&in6);
  socklen_t size = v4 ? sizeof in : sizeof in6;

  const os::Fd probe = os::open_socket(name->sa_family, SOCK_DGRAM);
  if (connect(probe.get(), name, size) != 0 || getsockname(probe.get(), name, &size) != 0)
    return std::nullopt;
  return v4 ? wire::Address::from_v4(&in.sin_addr) : wire::Address::from_bytes(&in6.sin6_addr);
}

// The notices are never parsed, so this is a plain socket, which a forked child closes like any other.
struct InterfaceWatch::Socket {
  os::Fd fd{socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE)};
};

InterfaceWatch::InterfaceWatch(Routes routes) : socket_(std::make_unique<Socket>()) {
  sockaddr_nl groups{.nl_family = AF_NETLINK,
                     .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
  if (routes == Routes::too)
    groups.nl_groups |=
        RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE | RTMGRP_IPV4_RULE | 1U << (RTNLGRP_IPV6_RULE - 1);
  if (!socket_->fd || bind(descriptor(), reinterpret_cast<const sockaddr*>(&groups), sizeof groups) != 0) {
    check(-nl_syserr2nlerr(errno));
  }
}

InterfaceWatch::~InterfaceWatch() = default;

int InterfaceWatch::descriptor() const { return socket_->fd.get(); }

bool InterfaceWatch::changed() {
  bool any = false;
  // ENOBUFS: there were more notices than the socket could hold.
  while (recv(descriptor(), nullptr, 0, MSG_TRUNC) >= 0 || errno == ENOBUFS) any = true;
  return any;
}

}  // namespace metaroce::netdev
