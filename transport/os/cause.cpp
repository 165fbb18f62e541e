#include "transport/os/cause.hpp"

#include <unistd.h>

#include <cstdio>
#include <utility>

#include "transport/os/system.hpp"

namespace metaroce::os {
namespace {

constinit thread_local Cause cause{};

}  // namespace

int refuse(int error, const char* format, ...) noexcept {
  va_list values;
  va_start(values, format);
  set_cause(format, values);
  va_end(values);
  return error;
}

void set_cause(const char* format, va_list values) noexcept {
  std::vsnprintf(cause.data(), cause.size(), format, values);
}

Cause take_cause() noexcept { return std::exchange(cause, {}); }

void say(const char* format, ...) noexcept {
  const NoCancel no_cancel;
  const int error = errno;
  std::array<char, 512> line{};
  va_list values;
  va_start(values, format);
  std::vsnprintf(line.data(), line.size(), format, values);
  va_end(values);
  dprintf(STDERR_FILENO, "metaroce: %s\n", line.data());
  errno = error;
}

}  // namespace metaroce::os
