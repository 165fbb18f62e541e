// The planes of a program that knows one address: a host has the same host part in each plane's prefix.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "transport/wire/address.hpp"

namespace metaroce::wire {

// `path` alone, unless both its ends lie in `planes`. A plane that this host lacks keeps its place, so that
// both ends number them alike.
inline std::vector<Path> planes_of(const Path& path, std::span<const Prefix> planes) {
  const auto lies_in = [&](const Address& address) {
    return std::ranges::any_of(planes, [&](const Prefix& plane) { return plane.contains(address); });
  };
  if (!lies_in(path.local) || !lies_in(path.remote)) return {path};
  std::vector<Path> paths;
  paths.reserve(planes.size());
  for (const Prefix& plane : planes)
    paths.push_back({plane.with_host_of(path.local), plane.with_host_of(path.remote)});
  return paths;
}

}  // namespace metaroce::wire
