// An event channel. The program holds the read end of a pipe, which has a byte in it while an event waits.
#pragma once

#include <rdma/rdma_user_cm.h>

#include <cstdint>
#include <deque>
#include <vector>

#include "transport/os/fd.hpp"

namespace metaroce::cm {

struct Event {
  uint32_t owner = 0;  // The id that it is reported to. For a request that is the listener.
  rdma_ucm_event_resp body{};
};

class Channel {
 public:
  explicit Channel(os::Fd write_end) : write_end_(std::move(write_end)) {}

  void push(const Event& event);
  bool empty() const { return events_.empty(); }
  Event pop();
  std::vector<Event> extract(uint32_t owner);

  // Makes the pipe agree with the queue. Only a call from the program has the read end to do it with.
  void settle(int read_end);

  unsigned sleepers = 0;  // Threads that are waiting for the byte.

 private:
  bool signalled() const;
  void signal();

  os::Fd write_end_;
  std::deque<Event> events_;
};

}  // namespace metaroce::cm
