#pragma once

#include <stdexcept>
#include <string>

namespace metaroce::os {

// One line that names the cause and the cure.
struct Error : std::runtime_error {
  Error(int code, const std::string& message) : std::runtime_error(message), code(code) {}
  int code;  // errno
};

}  // namespace metaroce::os
