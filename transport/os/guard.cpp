#include "transport/os/guard.hpp"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csetjmp>
#include <csignal>
#include <cstring>
#include <mutex>

#include "transport/os/preload.hpp"

namespace metaroce::os::guard {
namespace {

// A signal handler reads them, so finding them must not allocate.
[[gnu::tls_model("initial-exec")]] thread_local sigjmp_buf* way_out = nullptr;
[[gnu::tls_model("initial-exec")]] thread_local bool is_unblocked = false;

// What the program wants done with a signal. Handlers read it and set it, so each change goes to a fresh
// place, and there is no lock.
class Action {
 public:
  struct sigaction get() const { return *current_; }
  struct sigaction exchange(const struct sigaction& wanted) {
    return *current_.exchange(&(places_[++changes_ % places_.size()] = wanted));
  }

 private:
  std::array<struct sigaction, 16> places_{};
  std::atomic<unsigned> changes_{0};
  std::atomic<struct sigaction*> current_{places_.data()};
};
constinit Action segv_action, bus_action;
Action& action_for(int signal) { return signal == SIGSEGV ? segv_action : bus_action; }

// The child of a `vfork` shares our memory, but has actions of its own.
pid_t owner = 0;

constexpr FaultHooks hooks{.exchange_action =
                               [](int signal, const struct sigaction* wanted, struct sigaction* before) {
                                 if (getpid() != owner) return false;
                                 Action& action = action_for(signal);
                                 const struct sigaction old =
                                     wanted != nullptr ? action.exchange(*wanted) : action.get();
                                 if (before != nullptr) *before = old;
                                 return true;
                               },
                           .is_needed_here = [] { return is_unblocked && getpid() == owner; }};

// The kernel's set of signals is the start of libc's. System calls go round the preload.
constexpr size_t kernel_set_size = _NSIG / 8;

// Does what would have happened without us.
void pass_on(int signal, siginfo_t* info, void* context) {
  const struct sigaction action = action_for(signal).get(), by_default{};
  const bool was_sent = info->si_code <= 0;
  if (action.sa_handler == SIG_IGN && was_sent) return;
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
    // A fault happens again when we return.
    syscall(SYS_rt_sigaction, signal, &by_default, nullptr, kernel_set_size);
    if (was_sent) raise(signal);
    return;
  }
  if ((action.sa_flags & SA_RESETHAND) != 0) action_for(signal).exchange(by_default);
  sigset_t blocked = action.sa_mask;
  if ((action.sa_flags & SA_NODEFER) == 0) sigaddset(&blocked, signal);
  syscall(SYS_rt_sigprocmask, SIG_BLOCK, &blocked, nullptr, kernel_set_size);
  is_unblocked = false;  // The handler may jump out, and leave it so.
  if ((action.sa_flags & SA_SIGINFO) != 0) {
    action.sa_sigaction(signal, info, context);
  } else {
    action.sa_handler(signal);
  }
}

void on_fault(int signal, siginfo_t* info, void* context) {
  if (way_out == nullptr || info->si_code <= 0) return pass_on(signal, info, context);
  // A handler that chains to ours, as a sanitizer's does, may have blocked signals.
  pthread_sigmask(SIG_SETMASK, &static_cast<ucontext_t*>(context)->uc_sigmask, nullptr);
  siglongjmp(*way_out, 1);
}

// A fault that is blocked kills the process.
[[gnu::cold]] void unblock() {
  sigset_t faults;
  sigemptyset(&faults);
  sigaddset(&faults, SIGSEGV);
  sigaddset(&faults, SIGBUS);
  pthread_sigmask(SIG_UNBLOCK, &faults, nullptr);
  is_unblocked = true;
}

template <class Access>
bool guarded(Access access) {
  if (!is_unblocked) unblock();
  sigjmp_buf exit;
  if (sigsetjmp(exit, 0) != 0) {
    way_out = nullptr;
    return false;
  }
  way_out = &exit;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  access();
  std::atomic_signal_fence(std::memory_order_seq_cst);
  way_out = nullptr;
  return true;
}

template <class Word>
void store_next(std::byte*& to, const std::byte*& from) {
  Word word;
  std::memcpy(&word, from, sizeof word);
  __atomic_store_n(reinterpret_cast<Word*>(to), word, __ATOMIC_RELEASE);
  to += sizeof word;
  from += sizeof word;
}

bool is_aligned(const std::byte* address, size_t size) {
  return reinterpret_cast<uintptr_t>(address) % size == 0;
}

}  // namespace

void install() {
  static std::once_flag once;
  std::call_once(once, [] {
    struct sigaction action{};
    action.sa_sigaction = on_fault;
    // The signal stays unblocked, for an earlier handler that wants it so.
    action.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
    for (const int signal : {SIGSEGV, SIGBUS}) {
      struct sigaction earlier{};
      sigaction(signal, nullptr, &earlier);
      action_for(signal).exchange(earlier);
      sigaction(signal, &action, nullptr);
    }
    owner = getpid();
    pthread_atfork(nullptr, nullptr, [] { owner = getpid(); });
    if (&metaroce_preload != nullptr) metaroce_preload.fault_hooks = &hooks;
  });
}

bool is_mapped(void* address, size_t length, bool writable) {
  // Populating checks the rights, and takes the page faults now as pinning would. It is kept from
  // committing all of a vast region that the program may never touch.
  constexpr size_t most_to_populate = size_t{1} << 30;
  static const bool can_populate = madvise(nullptr, 0, MADV_POPULATE_READ) == 0;
  static const uintptr_t page = sysconf(_SC_PAGESIZE);

  const auto start = reinterpret_cast<uintptr_t>(address);
  if (length == 0) return true;
  if (start + length < start) return false;
  auto* const first = reinterpret_cast<std::byte*>(start - start % page);
  const size_t size = length + start % page;
  const int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
  if (can_populate && size <= most_to_populate) return madvise(first, size, advice) == 0;
  if (madvise(first, size, MADV_NORMAL) != 0) return false;
  return !can_populate ||
         (madvise(first, 1, advice) == 0 && madvise(first + (size - 1) / page * page, 1, advice) == 0);
}

bool copy(std::byte* to, const std::byte* from, size_t size) {
  return size == 0 || guarded([=] { std::memcpy(to, from, size); });
}

bool run(void (*access)(const void*), const void* argument) {
  return guarded([=] { access(argument); });
}

bool copy_rising(std::byte* to, const std::byte* from, size_t size) {
  return guarded([=]() mutable {
    for (const std::byte* const end = to + size; to != end;) {
      if (end - to >= 8 && is_aligned(to, 8)) {
        store_next<uint64_t>(to, from);
      } else if (end - to >= 4 && is_aligned(to, 4)) {
        store_next<uint32_t>(to, from);
      } else {
        store_next<uint8_t>(to, from);
      }
    }
  });
}

std::optional<uint64_t> fetch_add(std::byte* target, uint64_t addend) {
  uint64_t original = 0;
  const auto add = [&] {
    original = __atomic_fetch_add(reinterpret_cast<uint64_t*>(target), addend, __ATOMIC_SEQ_CST);
  };
  if (!is_aligned(target, 8) || !guarded(add)) return std::nullopt;
  return original;
}

std::optional<uint64_t> compare_swap(std::byte* target, uint64_t compare, uint64_t swap) {
  uint64_t original = 0;
  const auto exchange = [&] {
    original = __sync_val_compare_and_swap(reinterpret_cast<uint64_t*>(target), compare, swap);
  };
  if (!is_aligned(target, 8) || !guarded(exchange)) return std::nullopt;
  return original;
}

}  // namespace metaroce::os::guard
