#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace metaroce::netdev {

// UCX takes no name of more than 15 characters. The same interface gets the same name on every host.
inline std::string device_name(std::string_view interface) {
  constexpr size_t longest = 15;
  for (const std::string_view prefix : {"metaroce_", "mroce_"}) {
    if (prefix.size() + interface.size() <= longest) return std::string(prefix).append(interface);
  }
  uint64_t hash = 0xcbf29ce484222325;  // FNV-1a
  for (const char letter : interface) hash = (hash ^ static_cast<uint8_t>(letter)) * 0x100000001b3;
  std::string name = "mroce";
  for (; name.size() < longest; hash /= 36) name += "0123456789abcdefghijklmnopqrstuvwxyz"[hash % 36];
  return name;
}

inline bool is_device_name(std::string_view name) {
  return name.starts_with("metaroce_") || name.starts_with("mroce");
}

}  // namespace metaroce::netdev
