#include "transport/netdev/watcher.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include <array>
#include <chrono>

#include "transport/os/no_signals.hpp"
#include "transport/os/system.hpp"
#include "transport/os/thread.hpp"

namespace metaroce::netdev {

Watcher::Watcher(Choice choice) : choice_(std::move(choice)), stop_(eventfd(0, EFD_CLOEXEC)) {
  if (!stop_) throw os::system_error("watch the network interfaces");
  current_ = Snapshot::take(choice_, Speeds::ask);
}

Snapshot Watcher::current() {
  const std::lock_guard lock(mutex_);
  return current_;
}

void Watcher::start(Listener listener) {
  listener_ = std::move(listener);
  const os::NoSignals no_signals;
  thread_ = std::thread(&Watcher::run, this);
}

void Watcher::stop() {
  if (!thread_.joinable()) return;
  const os::NoCancel no_cancel;
  // The program may have closed our descriptors.
  if (eventfd_write(stop_.get(), 1) != 0) pthread_cancel(thread_.native_handle());
  thread_.join();
}

void Watcher::choose(const std::string& name) {
  const std::lock_guard lock(mutex_);
  if (const Interface* const known = current_.named(name); known && current_.is_chosen(known->index)) return;
  Choice wider = choice_;
  if (!wider.names.empty()) wider.names.push_back(name);
  refresh(wider);
}

void Watcher::refresh(const Choice& choice) {
  Snapshot taken = Snapshot::take(choice, Speeds::ask, &current_);
  if (taken == current_) return;
  listener_(taken);
  current_ = std::move(taken);
}

bool Watcher::try_refresh() try {
  const os::NoCancel no_cancel;
  const std::lock_guard lock(mutex_);
  refresh(choice_);
  return true;
} catch (const std::exception&) {
  return false;  // Out of memory or descriptors. Meanwhile timeouts still find a dead plane.
}

void Watcher::run() {
  using namespace std::chrono;
  constexpr int retry_ms = 100;
  os::begin_thread("metaroce-net");
  std::array<pollfd, 2> polled{{{stop_.get(), POLLIN}, {notices_.descriptor(), POLLIN}}};
  for (bool is_stale = false;;) {
    poll(polled.data(), polled.size(), is_stale ? retry_ms : -1);
    if (polled[0].revents != 0 || (polled[1].revents & POLLNVAL) != 0) return;
    if (!notices_.changed() && !is_stale) continue;
    const auto start = steady_clock::now();
    is_stale = !try_refresh();
    // Where a large routing table never stops changing, this leaves most of the core to the program.
    const auto rest = duration_cast<milliseconds>(3 * (steady_clock::now() - start));
    poll(polled.data(), 1, static_cast<int>(std::min(rest, 1000ms).count()));
  }
}

}  // namespace metaroce::netdev
