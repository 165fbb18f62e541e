// The program's signals must reach the program's threads, so ours are started under this.
#pragma once

#include <pthread.h>

#include <csignal>

namespace metaroce::os {

// SIGSEGV and SIGBUS stay open: a fault on the program's memory must reach its handler.
class NoSignals {
 public:
  NoSignals() {
    sigset_t blocked;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &before_);
  }
  NoSignals(const NoSignals&) = delete;
  ~NoSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace metaroce::os
