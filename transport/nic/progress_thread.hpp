// The thread that works when the program does not. It sleeps on packets, a time, and whatever else it has
// been asked to watch.
#pragma once

#include <functional>
#include <list>
#include <thread>
#include <vector>

#include "transport/nic/clock.hpp"
#include "transport/os/fd.hpp"

namespace metaroce::nic {

class ProgressThread {
 public:
  explicit ProgressThread(std::vector<int> packets);

  // `serve` runs on the sleeping thread, with no lock held, while the descriptor is readable.
  void watch(int descriptor, std::function<void()> serve);

  // The worker's lock covers these. Neither wakes the thread at once.
  void listen_for_packets(bool listen);
  void wake_by(Time time, Time now);

  // `work` runs each time that the thread wakes, until it returns false.
  void start(std::function<bool()> work);
  bool is_running() const { return thread_.joinable(); }
  void join();

 private:
  // Returns false if it can sleep no more: the program has closed our descriptors.
  bool sleep();
  void control(int operation, int descriptor, uint32_t events, void* tag);

  const std::vector<int> packets_;
  os::Fd epoll_;
  os::Fd timer_;
  Time wakes_at_ = core::never;
  std::list<std::function<void()>> services_;
  std::thread thread_;
};

}  // namespace metaroce::nic
