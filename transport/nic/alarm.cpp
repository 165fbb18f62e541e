#include "transport/nic/alarm.hpp"

#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <array>
#include <span>

#include "transport/os/system.hpp"

namespace metaroce::nic {

Alarm::Alarm(int packets)
    : packets_(packets),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      timer_(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)) {
  if (!epoll_ || !timer_) throw os::system_error("make the engine's timer");
  control(EPOLL_CTL_ADD, packets, EPOLLIN, nullptr);
  // By its edge, so that it need never be read.
  control(EPOLL_CTL_ADD, timer_.get(), EPOLLIN | EPOLLET, nullptr);
}

void Alarm::control(int operation, int descriptor, uint32_t events, void* tag) {
  epoll_event event{.events = events, .data = {.ptr = tag}};
  if (epoll_ctl(epoll_.get(), operation, descriptor, &event) != 0 && operation == EPOLL_CTL_ADD) {
    throw os::system_error("watch a descriptor");
  }
}

void Alarm::watch(int descriptor, std::function<void()> serve) {
  control(EPOLL_CTL_ADD, descriptor, EPOLLIN, &services_.emplace_back(std::move(serve)));
}

void Alarm::listen_for_packets(bool listen) {
  control(EPOLL_CTL_MOD, packets_, listen ? uint32_t{EPOLLIN} : 0, nullptr);
}

// A timer that is already set to ring sooner is left alone: ringing for nothing is cheaper than setting it.
void Alarm::ring_by(Time time, Time now) {
  if (rings_at_ <= now) rings_at_ = core::never;
  if (time >= rings_at_) return;
  rings_at_ = time;
  const int64_t ns = monotonic(time).count();
  const itimerspec when{.it_value = {ns / 1'000'000'000, ns % 1'000'000'000}};
  timerfd_settime(timer_.get(), TFD_TIMER_ABSTIME, &when, nullptr);
}

bool Alarm::sleep() {
  std::array<epoll_event, 8> events;
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), -1);
  if (count < 0) return errno == EINTR;
  for (const epoll_event& event : std::span(events).first(count)) {
    if (event.data.ptr != nullptr) (*static_cast<std::function<void()>*>(event.data.ptr))();
  }
  return true;
}

}  // namespace metaroce::nic
