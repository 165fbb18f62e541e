#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

namespace metaroce::wire::test {

// Spaces are ignored.
inline std::vector<std::byte> from_hex(std::string text) {
  std::erase(text, ' ');
  std::vector<std::byte> bytes;
  for (size_t i = 0; i < text.size(); i += 2)
    bytes.push_back(static_cast<std::byte>(std::stoi(text.substr(i, 2), nullptr, 16)));
  return bytes;
}

}  // namespace metaroce::wire::test
