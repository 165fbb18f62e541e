// Static SRv6 paths, from a file. Each line has a destination, and then one or two containers of
// micro-segments.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "transport/wire/address.hpp"

namespace metaroce::link {

class Srv6Paths {
 public:
  struct Path {
    wire::Address first;                  // The outer destination.
    std::optional<wire::Address> second;  // For an SRH.
  };

  // Throws os::Error, which names the line.
  explicit Srv6Paths(const std::string& file);

  // Those of the longest prefix that holds the address.
  std::span<const Path> to(const wire::Address& destination) const;

 private:
  struct Destination {
    wire::Prefix prefix;
    std::vector<Path> paths;
  };

  // Returns what is wrong with it, or null.
  const char* add(const std::vector<std::string>& words);

  std::vector<Destination> destinations_;
};

}  // namespace metaroce::link
