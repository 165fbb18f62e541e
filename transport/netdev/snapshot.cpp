#include "transport/netdev/snapshot.hpp"

#include <algorithm>

namespace metaroce::netdev {

using std::ranges::count;

Snapshot Snapshot::take(const Choice& choice, Speeds speeds, const Snapshot* before) {
  Snapshot taken{list_interfaces(speeds, choice.framing)};
  if (choice.framing == wire::Framing::udp) taken.routes = Routes::read(taken.interfaces);
  if (choice.names.empty()) return taken;

  const auto is_in_a_plane = [&](const wire::Address& address) {
    return std::ranges::any_of(choice.planes, [&](const auto& plane) { return plane.contains(address); });
  };
  auto& chosen = taken.chosen.emplace();
  for (const Interface& each : taken.interfaces) {
    const bool was_chosen = before != nullptr && before->chosen && count(*before->chosen, each.index) != 0;
    if (was_chosen || count(choice.names, each.name) != 0) chosen.push_back(each.index);
    if (std::ranges::any_of(each.addresses, is_in_a_plane)) taken.planes.push_back(each.index);
  }
  return taken;
}

const Interface* Snapshot::at(int index) const {
  const auto found = std::ranges::lower_bound(interfaces, index, {}, &Interface::index);
  return found != interfaces.end() && found->index == index ? &*found : nullptr;
}

const Interface* Snapshot::named(std::string_view name) const {
  const auto found = std::ranges::find(interfaces, name, &Interface::name);
  return found != interfaces.end() ? &*found : nullptr;
}

const Interface* Snapshot::owner(const wire::Address& local, int preferred) const {
  const auto has_it = [&](const Interface& each) { return count(each.addresses, local) != 0; };
  if (const Interface* const first = at(preferred); first != nullptr && has_it(*first)) return first;
  const auto found = std::ranges::find_if(interfaces, has_it);
  return found != interfaces.end() ? &*found : nullptr;
}

bool Snapshot::is_chosen(int index) const {
  return !chosen || count(*chosen, index) != 0 || count(planes, index) != 0;
}

// A packet leaves by its own interface, as a NIC's does, if that has a route for it. Naming the interface
// defeats local delivery and a route's several gateways, so it is done only where the packet would stray.
// It is never taken away from a tunnel, or from the host's own containers.
int Snapshot::forced_exit(const wire::Path& path) const {
  if (path.local.is_link_local_v6() || path.remote.is_link_local_v6()) return path.interface;
  if (path.interface == 0) return 0;
  const auto best = routes.find(path.local, path.remote);
  const bool is_tied = count(best, path.interface, &Routes::Hop::interface) != 0;
  const auto strays = [&](const Routes::Hop& hop) {
    const Interface* const other = at(hop.interface);
    return hop.interface != path.interface && (is_tied || (other != nullptr && other->is_rail()));
  };
  if (!best.empty() && std::ranges::none_of(best, strays)) return 0;
  if (routes.find(path.local, path.remote, path.interface).empty()) return 0;
  return owner(path.remote, 0) == nullptr ? path.interface : 0;
}

}  // namespace metaroce::netdev
