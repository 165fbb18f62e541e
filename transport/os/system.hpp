// Small things that every user of the socket interface needs.
#pragma once

#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cerrno>
#include <string>

#include "transport/os/error.hpp"

#if !__GLIBC_PREREQ(2, 34)
#error "metaroce needs glibc 2.34 or later"
#endif

namespace metaroce::os {

// "cannot `action`: reason", with the cure if there is a usual one.
Error system_error(const std::string& action, int code = errno);

// As in "6.5".
bool kernel_is_at_least(const char* release);
// Throws Error on a kernel that lacks what our sockets need.
void require_kernel();

inline bool set_option(int socket, int level, int name, int value) {
  return setsockopt(socket, level, name, &value, sizeof value) == 0;
}

// -1 if there is no such option.
inline int get_option(int socket, int level, int name) {
  int value = -1;
  socklen_t size = sizeof value;
  getsockopt(socket, level, name, &value, &size);
  return value;
}

// 0 if it is not open.
inline ino_t inode_of(int fd) {
  struct stat status{};
  fstat(fd, &status);
  return status.st_ino;
}

// We run on the program's threads, which it may cancel, but not in the middle of our work.
class NoCancel {
 public:
  NoCancel() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_); }
  NoCancel(const NoCancel&) = delete;
  ~NoCancel() { pthread_setcancelstate(before_, nullptr); }

 private:
  int before_ = 0;
};

}  // namespace metaroce::os
