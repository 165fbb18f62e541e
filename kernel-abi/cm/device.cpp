#include "kernel-abi/cm/device.hpp"

#include <sys/timerfd.h>

#include <mutex>
#include <thread>

#include "kernel-abi/cm/commands.hpp"
#include "kernel-abi/entries.hpp"
#include "kernel-abi/files.hpp"
#include "kernel-abi/per_process.hpp"
#include "transport/os/epoll.hpp"
#include "transport/os/no_signals.hpp"
#include "transport/os/thread.hpp"

namespace metaroce::cm {
namespace {

using kernel_abi::fail;
using namespace std::chrono_literals;

ino_t inode_of(int fd) {
  struct stat status{};
  if (fstat(fd, &status) != 0) fail();
  return status.st_ino;
}

class Device {
 public:
  int open_channel(int flags) {
    const std::lock_guard lock(mutex_);
    if (!epoll_) start();
    auto [fd, write_end] = kernel_abi::open_device(kernel_abi::rdma_cm_mark, flags);
    // Once the program has closed its end, ours reports an error.
    if (!watch(write_end.get(), 0, inode_of(fd))) kernel_abi::abandon(fd);
    channels_.emplace(inode_of(fd), std::move(write_end));
    return fd;
  }

  bool try_command(int fd, kernel_abi::Bytes command) {
    const std::lock_guard lock(mutex_);
    const bool done =
        execute(manager_, [this](int each) -> Channel& { return channel_of(each); }, fd, command);
    Channel& channel = channel_of(fd);
    channel.settle(fd);
    if (!done) ++channel.sleepers;
    set_timer();
    return done;
  }

  void wake_up(int fd) {
    const std::lock_guard lock(mutex_);
    Channel& channel = channel_of(fd);
    if (channel.sleepers > 0) --channel.sleepers;
    channel.settle(fd);
  }

  // A kernel would end our connections after we have gone. We must do it before, and wait a little.
  // Another thread may hold the lock for good if `exit` comes from a signal handler.
  void say_goodbye() {
    for (auto left = 250ms; left > 0ms; left -= 1ms) {
      if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
        if (!std::exchange(leaving_, true)) manager_.disconnect_all();
        if (!manager_.connections().disconnecting()) return;
        set_timer();
      }
      std::this_thread::sleep_for(1ms);
    }
  }

 private:
  Channel& channel_of(int fd) {
    const auto found = channels_.find(inode_of(fd));
    if (found == channels_.end()) fail(EINVAL);  // Such as one from before a fork.
    return found->second;
  }

  bool watch(int fd, uint32_t events, uint64_t channel = 0) {
    return os::control_epoll(epoll_, EPOLL_CTL_ADD, fd, {.events = events, .data = {.u64 = channel}});
  }

  void start() {
    timer_ = os::Fd(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC));
    epoll_ = os::open_epoll();
    const os::NoSignals no_signals;
    pthread_t thread{};
    const auto body = [](void* self) -> void* { return static_cast<Device*>(self)->serve(); };
    const int error = watch(timer_.get(), EPOLLIN) ? pthread_create(&thread, nullptr, body, this) : EMFILE;
    if (error) {
      epoll_ = {};
      fail(error);
    }
    pthread_detach(thread);
  }

  void* serve() {
    os::begin_thread("metaroce-cm");
    epoll_event event{};
    while (os::await_events(epoll_, {&event, 1}) >= 0 || errno == EINTR) {
      const std::lock_guard lock(mutex_);
      // Whatever fails here is as good as a lost message.
      kernel_abi::as_system_call([&] {
        if (const auto closed = channels_.find(ino_t{event.data.u64}); closed != channels_.end()) {
          manager_.close(closed->second);
          channels_.erase(closed);
        }
        manager_.progress();
        return 0;
      });
      set_timer();
    }
    return nullptr;
  }

  // Setting it also clears it, and it goes off at once for a time that has passed.
  void set_timer() {
    const auto deadline = manager_.connections().deadline().value_or(Time{}).time_since_epoch();
    const itimerspec when{.it_value = {.tv_sec = deadline / 1s, .tv_nsec = deadline % 1s / 1ns}};
    timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &when, nullptr);
  }

  std::mutex mutex_;
  os::Fd epoll_;
  os::Fd timer_;
  std::map<ino_t, Channel> channels_;
  Manager manager_{[this](int fd) {
    if (!watch(fd, EPOLLIN)) fail();
  }};
  bool leaving_ = false;
};

constinit std::atomic<bool> is_used{false};

// Not `atexit`: the program's own handlers may still use their connections.
[[gnu::destructor]] void at_exit() {
  if (!is_used) return;
  kernel_abi::as_system_call([] {
    kernel_abi::per_process<Device>().say_goodbye();
    return 0;
  });
}

}  // namespace

int open_channel(int flags) {
  // Decided once: librdmacm opens devices by itself later, and cannot tell two managers' handles apart.
  static const bool is_left_to_kernel = has_chosen_kernel();
  if (is_left_to_kernel) fail(ENOENT);
  is_used = true;
  return kernel_abi::per_process<Device>().open_channel(flags);
}

bool try_command(int fd, kernel_abi::Bytes command) {
  return kernel_abi::per_process<Device>().try_command(fd, command);
}

void wake_up(int fd) { kernel_abi::per_process<Device>().wake_up(fd); }

}  // namespace metaroce::cm
