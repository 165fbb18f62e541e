#include "transport/nic/progress_thread.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <array>
#include <span>

#include "transport/os/epoll.hpp"
#include "transport/os/no_signals.hpp"
#include "transport/os/system.hpp"
#include "transport/os/thread.hpp"

namespace metaroce::nic {
namespace {

// The kernel lets a thread with a short time slice preempt a spinning program when it wakes (Linux 6.12).
void ask_for_short_slices() {
  struct {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t runtime, deadline, period;
  } attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0 ||
      attributes.policy != SCHED_OTHER)
    return;
  attributes.runtime = 100'000;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace

ProgressThread::ProgressThread(std::vector<int> packets)
    : packets_(std::move(packets)),
      epoll_(os::open_epoll()),
      timer_(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)) {
  if (!epoll_ || !timer_) throw os::system_error("make the engine's timer");
  for (const int socket : packets_) control(EPOLL_CTL_ADD, socket, EPOLLIN, nullptr);
  // By its edge, so that it need never be read.
  control(EPOLL_CTL_ADD, timer_.get(), EPOLLIN | EPOLLET, nullptr);
}

void ProgressThread::control(int operation, int descriptor, uint32_t events, void* tag) {
  const epoll_event event{.events = events, .data = {.ptr = tag}};
  if (!os::control_epoll(epoll_, operation, descriptor, event) && operation == EPOLL_CTL_ADD) {
    throw os::system_error("watch a descriptor");
  }
}

void ProgressThread::watch(int descriptor, std::function<void()> serve) {
  control(EPOLL_CTL_ADD, descriptor, EPOLLIN, &services_.emplace_back(std::move(serve)));
}

void ProgressThread::listen_for_packets(bool listen) {
  for (const int socket : packets_) control(EPOLL_CTL_MOD, socket, listen ? uint32_t{EPOLLIN} : 0, nullptr);
}

// A timer that is already set to go off sooner is left alone: waking for nothing is cheaper than setting it.
void ProgressThread::wake_by(Time time, Time now) {
  if (wakes_at_ <= now) wakes_at_ = core::never;
  if (time >= wakes_at_) return;
  wakes_at_ = time;
  const int64_t ns = monotonic(time).count();
  const itimerspec when{.it_value = {ns / 1'000'000'000, ns % 1'000'000'000}};
  timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &when, nullptr);
}

void ProgressThread::start(std::function<bool()> work) {
  const os::NoSignals no_signals;
  thread_ = std::thread([this, work = std::move(work)] {
    os::begin_thread("metaroce");
    ask_for_short_slices();
    while (sleep() && work()) continue;
  });
}

void ProgressThread::join() {
  // If the program has closed our descriptors, no timer can wake it.
  if (fcntl(packets_.back(), F_GETFD) < 0) pthread_cancel(thread_.native_handle());
  thread_.join();
}

bool ProgressThread::sleep() {
  std::array<epoll_event, 8> events;
  const int count = os::await_events(epoll_, events);
  if (count < 0) return errno == EINTR;
  for (const epoll_event& event : std::span(events).first(count)) {
    if (event.data.ptr != nullptr) (*static_cast<std::function<void()>*>(event.data.ptr))();
  }
  return true;
}

}  // namespace metaroce::nic
