#include "kernel-abi/cm/channel.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include "kernel-abi/error.hpp"

namespace metaroce::cm {

void Channel::push(const Event& event) {
  events_.push_back(event);
  signal();
}

Event Channel::pop() {
  const Event event = events_.front();
  events_.pop_front();
  return event;
}

std::vector<Event> Channel::extract(uint32_t owner) {
  const auto owned = [&](const Event& each) { return each.owner == owner; };
  std::vector<Event> extracted;
  std::ranges::copy_if(events_, std::back_inserter(extracted), owned);
  std::erase_if(events_, owned);
  return extracted;
}

void Channel::settle(int read_end) {
  if (!empty()) return signal();
  // A sleeper takes the byte itself, and might do so just before we block on it.
  char byte = 0;
  if (sleepers == 0 && signalled() && read(read_end, &byte, 1) < 0) kernel_abi::fail();
}

bool Channel::signalled() const {
  int bytes = 0;
  return ioctl(write_end_.get(), FIONREAD, &bytes) == 0 && bytes > 0;
}

// Only our own thread, which blocks SIGPIPE, can find that the program has closed its end.
void Channel::signal() {
  if (!signalled() && write(write_end_.get(), "", 1) < 0 && errno != EPIPE) kernel_abi::fail();
}

}  // namespace metaroce::cm
