#include "transport/nic/address_list.hpp"

#include <algorithm>

#include "transport/metaroce/planes.hpp"

namespace metaroce::nic {
namespace {

// `weight` is how many planes each item makes.
template <class T>
bool add_once(std::vector<T>& list, const T& item, size_t weight) {
  if (std::ranges::find(list, item) != list.end()) return true;
  if ((list.size() + 1) * std::max<size_t>(weight, 1) > protocol::max_planes) return false;
  list.push_back(item);
  return true;
}

}  // namespace

bool AddressList::add(const metaroce_shim_path& path) {
  const auto local = wire::Address::from_bytes(path.local.raw);
  const auto remote = wire::Address::from_bytes(path.remote.raw);
  const bool is_local_only = std::ranges::all_of(remote.bytes, [](uint8_t byte) { return byte == 0xFF; });
  const bool added = local.is_unspecified() ? add_once(remotes_, remote, locals_.size())
                     : is_local_only
                         ? add_once(locals_, local, remotes_.size())
                         : local.is_v4() == remote.is_v4() && add_once(pairs_, {local, remote}, 1);
  if (added && path.traffic_class != 0) traffic_class_ = path.traffic_class;
  return added;
}

std::vector<wire::Path> AddressList::paths(const Ports& ports, int interface) const {
  std::vector<wire::Path> paths;
  paths.reserve(pairs_.size());
  for (const wire::Path& pair : pairs_) paths.push_back(ports.path(pair.local, pair.remote, interface));
  if (is_paired()) return paths;
  for (const wire::Address& remote : remotes_) {
    for (const wire::Address& local : locals_) {
      if (local.is_v4() == remote.is_v4()) paths.push_back(ports.path(local, remote, interface));
    }
  }
  return paths;
}

}  // namespace metaroce::nic
