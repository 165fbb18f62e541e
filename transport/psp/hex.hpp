#pragma once

#include <string>

#include "transport/wire/bytes.hpp"

namespace metaroce::psp {

inline std::string to_hex(wire::Bytes bytes) {
  std::string text;
  for (const std::byte byte : bytes) {
    for (const int shift : {4, 0}) text += "0123456789abcdef"[std::to_integer<int>(byte) >> shift & 15];
  }
  return text;
}

}  // namespace metaroce::psp
