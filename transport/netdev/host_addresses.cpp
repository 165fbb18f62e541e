#include "transport/netdev/host_addresses.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <bit>
#include <memory>

#include "transport/os/system.hpp"

namespace metaroce::netdev {
namespace {

wire::Address address_of(const sockaddr* address) {
  return address->sa_family == AF_INET
             ? wire::Address::from_v4(&reinterpret_cast<const sockaddr_in*>(address)->sin_addr)
             : wire::Address::from_bytes(&reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr);
}

wire::Prefix subnet_of(const ifaddrs& entry) {
  wire::Prefix subnet{address_of(entry.ifa_addr), 128};
  const wire::Address mask = address_of(entry.ifa_netmask);
  for (size_t i = subnet.network.is_v4() ? 12 : 0; i < mask.bytes.size(); ++i) {
    subnet.bits -= 8 - std::popcount(mask.bytes[i]);
  }
  return subnet;
}

bool covers(const wire::Prefix& subnet, const wire::Address& address) {
  return subnet.network.is_v4() == address.is_v4() && subnet.contains(address);
}

}  // namespace

int HostAddresses::owner(const wire::Address& local, int arrival) {
  if (local.is_link_local_v6()) return arrival;
  const Entry* entry = find_current(local, arrival);
  return entry != nullptr ? entry->interface : arrival;
}

int HostAddresses::forced_exit(const wire::Path& path) {
  if (path.local.is_link_local_v6() || path.remote.is_link_local_v6()) return path.interface;
  if (path.interface == 0) return 0;
  const Entry* entry = find_current(path.local, path.interface);
  const bool ambiguous = entry != nullptr && entry->shared && covers(entry->subnet, path.remote);
  return ambiguous && find(path.remote, 0) == nullptr ? path.interface : 0;
}

const HostAddresses::Entry* HostAddresses::find(const wire::Address& address, int preferred) const {
  const Entry* found = nullptr;
  for (const Entry& entry : entries_) {
    if (entry.subnet.network != address) continue;
    if (entry.interface == preferred) return &entry;
    if (found == nullptr) found = &entry;
  }
  return found;
}

const HostAddresses::Entry* HostAddresses::find_current(const wire::Address& address, int expected) {
  const Entry* entry = find(address, expected);
  if (entry != nullptr && entry->interface == expected) return entry;
  const auto now = std::chrono::steady_clock::now();
  if (now < next_read_) return entry;
  next_read_ = now + std::chrono::seconds(1);
  try {
    read();
  } catch (const std::bad_alloc&) {
    return nullptr;  // Sending never throws, and the routes are mostly right.
  }
  return find(address, expected);
}

void HostAddresses::read() {
  const os::NoCancel no_cancel;
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owned(list, freeifaddrs);
  entries_.clear();
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_netmask == nullptr) continue;
    if (entry->ifa_addr->sa_family != AF_INET && entry->ifa_addr->sa_family != AF_INET6) continue;
    const wire::Prefix subnet = subnet_of(*entry);
    if (subnet.network.is_link_local_v6()) continue;
    entries_.push_back({subnet, static_cast<int>(if_nametoindex(entry->ifa_name))});
  }
  for (Entry& entry : entries_) {
    entry.shared = std::ranges::any_of(entries_, [&](const Entry& other) {
      return other.interface != entry.interface && covers(other.subnet, entry.subnet.network);
    });
  }
}

}  // namespace metaroce::netdev
