// A preloaded librspreload takes every epoll call for its own. These are out of its reach.
#pragma once

#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <span>

#include "transport/os/fd.hpp"

namespace metaroce::os {

inline bool control_epoll(const Fd& epoll, int operation, int descriptor, epoll_event event) {
  return syscall(SYS_epoll_ctl, epoll.get(), operation, descriptor, &event) == 0;
}

// As epoll_wait, with no timeout.
inline int await_events(const Fd& epoll, std::span<epoll_event> events) {
  return epoll_pwait(epoll.get(), events.data(), static_cast<int>(events.size()), -1, nullptr);
}

}  // namespace metaroce::os
