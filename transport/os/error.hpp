#pragma once

#include <stdexcept>
#include <string>

namespace metaroce::os {

struct Error : std::runtime_error {
  explicit Error(int code) : std::runtime_error(""), code(code) {}
  // The message is one line that names the cause and the cure.
  Error(int code, const std::string& message) : std::runtime_error(message), code(code) {}
  int code;  // errno
};

}  // namespace metaroce::os
