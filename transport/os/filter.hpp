#pragma once

#include <linux/filter.h>
#include <sys/socket.h>

#include <cstring>
#include <span>

namespace metaroce::os {

// Gives a socket a classic BPF program. False, with errno, if the kernel refuses it.
inline bool set_filter(int socket, int level, int option, std::span<sock_filter> instructions) {
  sock_fprog program;
  std::memset(&program, 0, sizeof program);  // Valgrind checks its padding too.
  program.len = instructions.size();
  program.filter = instructions.data();
  return setsockopt(socket, level, option, &program, sizeof program) == 0;
}

}  // namespace metaroce::os
