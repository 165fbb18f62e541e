#pragma once

#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "transport/os/error.hpp"

namespace metaroce::kernel_abi {

// Ends the call that we are serving with this errno.
[[noreturn]] inline void fail(int error = errno) { throw std::system_error(error, std::generic_category()); }

// The same, once it has closed a descriptor that was meant for the program.
[[noreturn]] inline void abandon(int fd) {
  const int error = errno;
  close(fd);
  fail(error);
}

// Runs `work` as a system call would: it cannot be cancelled halfway, and fails by errno.
template <class Work>
auto as_system_call(Work work) noexcept -> decltype(work()) {
  int cancel_state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  decltype(work()) result = -1;
  int error = errno;
  try {
    result = work();
  } catch (const std::system_error& failure) {
    error = failure.code().value();
  } catch (const os::Error& failure) {
    error = failure.code;
  } catch (const std::exception&) {
    error = ENOMEM;
  }
  pthread_setcancelstate(cancel_state, nullptr);
  errno = error;
  return result;
}

}  // namespace metaroce::kernel_abi
