#pragma once

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "tests/verbs/test_case.hpp"

namespace metaroce::test {

// Gives up on a peer within a tenth of a second.
inline constexpr Shape impatient{.timeout = 12, .retry_cnt = 2};

// Whether a write of the whole buffer succeeds, with every byte right.
inline bool carries(const Pair& pair) {
  std::memset(pair.remote.data(), 0, pair.remote.size());
  return pair.requester.run(write(pair.local.sge(pair.local.size())).at(pair.remote)) == IBV_WC_SUCCESS &&
         pair.remote.matches(pair.local, pair.local.size());
}

// The status of a child that runs `work`: what that returns, or minus the signal that ended it.
inline int in_child(const std::function<int()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    const rlimit no_core{};
    setrlimit(RLIMIT_CORE, &no_core);
    alarm(2 * patience.count());
    try {
      _exit(work());
    } catch (const std::exception&) {
      _exit(255);
    }
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

}  // namespace metaroce::test
