#pragma once

#include <unistd.h>

#include <cerrno>

#include "transport/os/attempt.hpp"

namespace metaroce::kernel_abi {

// Ends the call that we are serving with this errno.
[[noreturn]] inline void fail(int error = errno) { throw os::Error(error); }

// The same, once it has closed a descriptor that was meant for the program.
[[noreturn]] inline void abandon(int fd) {
  const int error = errno;
  close(fd);
  fail(error);
}

// Runs `work` as a system call would: it cannot be cancelled halfway, and fails by errno.
template <class Work>
auto as_system_call(Work work) noexcept -> decltype(work()) {
  decltype(work()) result = -1;
  const int before = errno;
  const int error = os::attempt([&] { result = work(); });
  errno = error != 0 ? error : before;
  return result;
}

}  // namespace metaroce::kernel_abi
