// Keeps the engine's handler for SIGSEGV and SIGBUS in front of the program's, and within reach.
// Until the engine has started, every call passes straight through.
#include <cerrno>
#include <csignal>

#include "kernel-abi/preload/interpose.hpp"
#include "transport/os/preload.hpp"

namespace metaroce::preload {
namespace {

using Handler = void (*)(int);

bool exchange_action(int signal, const struct sigaction* wanted, struct sigaction* before) {
  const os::FaultHooks* const hooks = metaroce_preload.fault_hooks;
  return hooks && (signal == SIGSEGV || signal == SIGBUS) && hooks->exchange_action(signal, wanted, before);
}

template <Name name>
Handler set_handler(int signal, Handler handler, unsigned flags) {
  struct sigaction wanted{}, before{};
  wanted.sa_handler = handler;
  wanted.sa_flags = static_cast<int>(flags);
  if (handler != SIG_ERR && exchange_action(signal, &wanted, &before)) return before.sa_handler;
  return Next<name>::template call<Handler>(signal, handler);
}

template <Name name>
int set_mask(int how, const sigset_t* set, sigset_t* before) {
  const os::FaultHooks* const hooks = metaroce_preload.fault_hooks;
  sigset_t lesser;
  if (set && how != SIG_UNBLOCK && hooks && hooks->is_needed_here()) {
    lesser = *set;
    sigdelset(&lesser, SIGSEGV);
    sigdelset(&lesser, SIGBUS);
    set = &lesser;
  }
  return Next<name>::template call<int>(how, set, before);
}

}  // namespace

INTERPOSE(int, sigaction, int signal, const struct sigaction* wanted, struct sigaction* before) {
  return exchange_action(signal, wanted, before) ? 0 : Next<"sigaction">::call<int>(signal, wanted, before);
}

INTERPOSE(Handler, signal, int signal, Handler handler) {
  return set_handler<"signal">(signal, handler, SA_RESTART);
}

// What strict ISO C makes of it.
INTERPOSE(Handler, __sysv_signal, int signal, Handler handler) {
  return set_handler<"__sysv_signal">(signal, handler, SA_RESETHAND | SA_NODEFER);
}

INTERPOSE(int, sigprocmask, int how, const sigset_t* set, sigset_t* before) {
  return set_mask<"sigprocmask">(how, set, before);
}

INTERPOSE(int, pthread_sigmask, int how, const sigset_t* set, sigset_t* before) {
  return set_mask<"pthread_sigmask">(how, set, before);
}

}  // namespace metaroce::preload
