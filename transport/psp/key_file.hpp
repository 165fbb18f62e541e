// The file of a cluster's keys. They only prove membership: no packet is encrypted with one.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace metaroce::psp {

struct ClusterKey {
  std::array<std::byte, 8> name{};  // No secret.
  std::array<std::byte, 32> secret{};

  bool operator==(const ClusterKey&) const = default;
};

// All three throw os::Error, which never quotes the file.
std::vector<ClusterKey> parse_keys(std::string_view text);
std::vector<ClusterKey> read_key_file(const std::string& path);
void create_key_file(const std::string& path);

}  // namespace metaroce::psp
