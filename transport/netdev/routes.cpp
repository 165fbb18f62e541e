#include "transport/netdev/routes.hpp"

#include <linux/fib_rules.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <netlink/route/route.h>
#include <netlink/route/rtnl.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>
#include <set>
#include <tuple>

#include "transport/netdev/netlink.hpp"

namespace metaroce::netdev {
namespace {

using Hop = Routes::Hop;
using Rule = Routes::Rule;

auto key_of(const Hop& hop) { return std::tuple(hop.table, hop.destination.bits, hop.destination.network); }

bool covers(const wire::Prefix& prefix, const wire::Address& address) {
  return prefix.network.is_v4() == address.is_v4() && prefix.contains(address);
}

// Null stands for all zeros.
wire::Address address_of(int family, const void* bytes) {
  constexpr wire::Address zeros;
  if (bytes == nullptr) bytes = zeros.bytes.data();
  return family == AF_INET ? wire::Address::from_v4(bytes) : wire::Address::from_bytes(bytes);
}

wire::Prefix prefix_of(int family, const void* bytes, unsigned length) {
  return {address_of(family, length != 0 ? bytes : nullptr), length + (family == AF_INET ? 96 : 0)};
}

// Visits each message of a dump. libnl's caches will not do, since they
// keep only one of two routes that differ in their interface alone.
void dump(nl_sock* netlink, int type, int family, const auto& visit) {
  rtmsg question{.rtm_family = static_cast<uint8_t>(family)};
  const int sent = nl_send_simple(netlink, type, NLM_F_DUMP, &question, sizeof question);
  if (sent == -NLE_OPNOTSUPP) return;  // qemu-user knows no rules.
  check(sent);
  for (;;) {
    sockaddr_nl kernel{};
    unsigned char* bytes = nullptr;
    int left = nl_recv(netlink, &kernel, &bytes, nullptr);
    check(left != 0 ? left : -NLE_FAILURE);
    const std::unique_ptr<nlmsghdr, void (*)(void*)> owner(reinterpret_cast<nlmsghdr*>(bytes), std::free);
    for (nlmsghdr* message = owner.get(); nlmsg_ok(message, left); message = nlmsg_next(message, &left)) {
      if (message->nlmsg_type == NLMSG_DONE || message->nlmsg_type == NLMSG_ERROR) return;
      // A kernel that lacks the family answers for all the others.
      if (static_cast<const rtgenmsg*>(nlmsg_data(message))->rtgen_family == family) visit(message);
    }
  }
}

void add_hops(nlmsghdr* message, std::vector<Hop>& hops) {
  const auto& header = *static_cast<const rtmsg*>(nlmsg_data(message));
  if (header.rtm_type != RTN_UNICAST || (header.rtm_flags & RTM_F_CLONED) != 0) return;
  rtnl_route* route = nullptr;
  const int parsed = rtnl_route_parse(message, &route);
  if (parsed == -NLE_NOMEM) check(parsed);
  if (parsed < 0) return;
  const std::unique_ptr<rtnl_route, void (*)(rtnl_route*)> owner(route, rtnl_route_put);
  const wire::Prefix destination =
      prefix_of(header.rtm_family, nl_addr_get_binary_addr(rtnl_route_get_dst(route)), header.rtm_dst_len);
  for (int i = 0; i < rtnl_route_get_nnexthops(route); ++i) {
    rtnl_nexthop* const next = rtnl_route_nexthop_n(route, i);
    if ((rtnl_route_nh_get_flags(next) & RTNH_F_DEAD) != 0) continue;
    Hop& hop = hops.emplace_back(Hop{rtnl_route_get_table(route), destination, rtnl_route_get_priority(route),
                                     rtnl_route_nh_get_ifindex(next)});
    for (const nl_addr* gateway : {rtnl_route_nh_get_gateway(next), rtnl_route_nh_get_via(next)}) {
      if (gateway) hop.gateway = address_of(nl_addr_get_family(gateway), nl_addr_get_binary_addr(gateway));
    }
  }
}

// None: it does not choose a table for unmarked packets from this host, by their addresses and interface.
std::optional<Rule> rule_of(nlmsghdr* message, std::span<const Interface> interfaces) {
  const auto& header = *static_cast<const fib_rule_hdr*>(nlmsg_data(message));
  const auto value = [&](int type) -> const void* {
    const nlattr* const found = nlmsg_find_attr(message, sizeof header, type);
    return found ? nla_data(found) : nullptr;
  };
  const auto number = [&](int type, uint32_t otherwise) {
    return value(type) ? *static_cast<const uint32_t*>(value(type)) : otherwise;
  };
  const auto named = [&](int type) {
    return std::ranges::find(interfaces, static_cast<const char*>(value(type)), &Interface::name);
  };
  const bool is_inverted = (header.flags & FIB_RULE_INVERT) != 0;
  if (header.action != FR_ACT_TO_TBL || (number(FRA_FWMARK, 0) != 0) != is_inverted) return std::nullopt;
  if (header.tos != 0 ||
      std::ranges::any_of(
          std::array{FRA_L3MDEV, FRA_UID_RANGE, FRA_IP_PROTO, FRA_SPORT_RANGE, FRA_DPORT_RANGE}, value)) {
    return std::nullopt;
  }
  if (value(FRA_IIFNAME) && (named(FRA_IIFNAME) == interfaces.end() || !named(FRA_IIFNAME)->loopback))
    return std::nullopt;
  if (value(FRA_OIFNAME) && named(FRA_OIFNAME) == interfaces.end()) return std::nullopt;
  return Rule{prefix_of(header.family, value(FRA_SRC), header.src_len),
              prefix_of(header.family, value(FRA_DST), header.dst_len),
              value(FRA_OIFNAME) ? named(FRA_OIFNAME)->index : 0, number(FRA_TABLE, header.table),
              number(FRA_SUPPRESS_PREFIXLEN, UINT32_MAX) != UINT32_MAX};
}

}  // namespace

Routes::Routes(std::vector<Hop> hops, std::vector<Rule> rules)
    : hops_(std::move(hops)), rules_(std::move(rules)) {
  std::ranges::sort(hops_, {}, [](const Hop& hop) { return std::pair(key_of(hop), hop.metric); });
  std::set<unsigned, std::greater<>> lengths;
  for (const Hop& hop : hops_) lengths.insert(hop.destination.bits);
  lengths_.assign(lengths.begin(), lengths.end());
}

Routes Routes::read(std::span<const Interface> interfaces) {
  const Netlink netlink = connect_netlink();
  std::vector<Hop> hops;
  std::vector<Rule> rules;
  for (const int family : {AF_INET, AF_INET6}) {
    dump(netlink.get(), RTM_GETROUTE, family, [&](nlmsghdr* message) { add_hops(message, hops); });
    const size_t before = rules.size();
    dump(netlink.get(), RTM_GETRULE, family, [&](nlmsghdr* message) {
      if (const auto rule = rule_of(message, interfaces)) rules.push_back(*rule);
    });
    const wire::Prefix all = prefix_of(family, nullptr, 0);
    if (rules.size() == before) rules.push_back({all, all, 0, RT_TABLE_MAIN});
  }
  return {std::move(hops), std::move(rules)};
}

std::span<const Hop> Routes::find_in(uint32_t table, const wire::Address& to, int interface) const {
  for (const unsigned bits : lengths_) {
    const wire::Address network = wire::Prefix{to, bits}.with_host_of({});
    if (network.is_v4() != to.is_v4()) break;
    const std::span<const Hop> all =
        std::ranges::equal_range(hops_, std::tuple(table, bits, network), {}, key_of);
    const auto best = interface != 0 ? std::ranges::find(all, interface, &Hop::interface) : all.begin();
    if (best != all.end()) return std::ranges::equal_range(all, best->metric, {}, &Hop::metric);
  }
  return {};
}

std::span<const Hop> Routes::find(const wire::Address& from, const wire::Address& to, int interface) const {
  for (const Rule& rule : rules_) {
    if (!covers(rule.from, from) || !covers(rule.to, to)) continue;
    if (rule.interface != 0 && rule.interface != interface) continue;
    const std::span<const Hop> found = find_in(rule.table, to, interface);
    if (found.empty()) continue;
    if (!rule.skips_default_route || found[0].destination.bits != (to.is_v4() ? 96 : 0)) return found;
  }
  return {};
}

std::optional<wire::Address> Routes::next_hop(const wire::Address& from, const wire::Address& to,
                                              int interface) const {
  const std::span<const Hop> found = find(from, to, interface);
  // As the kernel does, an IPv4 destination with no route is taken to be on the link.
  if (found.empty()) return to.is_v4() || to.is_link_local_v6() ? std::optional(to) : std::nullopt;
  const wire::Address hop = std::ranges::find(found, interface, &Hop::interface)->gateway.value_or(to);
  return hop.is_v4() == to.is_v4() ? std::optional(hop) : std::nullopt;
}

}  // namespace metaroce::netdev
