// What a worker's thread sleeps on: packets, a time, and whatever else it has been asked to watch.
#pragma once

#include <functional>
#include <list>

#include "transport/nic/clock.hpp"
#include "transport/os/fd.hpp"

namespace metaroce::nic {

class Alarm {
 public:
  explicit Alarm(int packets);

  // `serve` runs on the sleeping thread, with no lock held, while the descriptor is readable.
  void watch(int descriptor, std::function<void()> serve);

  // The worker's lock covers these. Neither wakes the thread.
  void listen_for_packets(bool listen);
  void ring_by(Time time, Time now);

  // Returns false if it can sleep no more: the program has closed our descriptors.
  bool sleep();

 private:
  void control(int operation, int descriptor, uint32_t events, void* tag);

  const int packets_;
  os::Fd epoll_;
  os::Fd timer_;
  Time rings_at_ = core::never;
  std::list<std::function<void()>> services_;
};

}  // namespace metaroce::nic
