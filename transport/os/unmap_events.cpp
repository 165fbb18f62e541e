#include "transport/os/unmap_events.hpp"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <array>

#include "transport/os/backoff.hpp"
#include "transport/os/loaded_libraries.hpp"
#include "transport/os/no_signals.hpp"
#include "transport/os/thread.hpp"

namespace metaroce::os {
namespace {

// Each edge of a watched range splits a mapping, and a process may have only 65,530 of those.
constexpr size_t most_edges = 8192;

constexpr uint64_t on_shared_memory = 1 << 12;  // Linux 5.19
constexpr uint64_t on_any_memory = 1 << 15;     // Linux 6.7

// It goes round the preload.
bool control(const Fd& fd, unsigned long request, void* argument) {
  return syscall(SYS_ioctl, fd.get(), request, argument) == 0;
}

Fd open_userfaultfd() {
  // Valgrind does not know the call, and says so.
  static const bool is_under_valgrind = !loaded_libraries("vgpreload_").empty();
  if (is_under_valgrind) return {};
  for (const uint64_t reach : {on_any_memory | on_shared_memory, on_shared_memory, uint64_t{0}}) {
    Fd fd(static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY)));
    uffdio_api api{.api = UFFD_API, .features = UFFD_FEATURE_EVENT_UNMAP | reach};
    if (!fd || control(fd, UFFDIO_API, &api)) return fd;
  }
  return {};
}

}  // namespace

bool UnmapEvents::start() {
  if (thread_.joinable()) return true;
  events_ = open_userfaultfd();
  if (events_) stop_ = Fd(eventfd(0, EFD_CLOEXEC));
  if (!stop_) return false;
  const NoSignals no_signals;
  thread_ = std::thread(&UnmapEvents::run, this);
  return true;
}

void UnmapEvents::run() {
  begin_thread("metaroce-mem");
  std::array<pollfd, 2> polled{{{stop_.get(), POLLIN}, {events_.get(), POLLIN}}};
  while (poll(polled.data(), polled.size(), -1) < 0 ||
         (polled[0].revents == 0 && polled[1].revents == POLLIN)) {
    on_event_();
  }
  // From here on nobody reads, so nobody may be made to wait.
  if (is_stopping_ && polled[0].revents == POLLIN) events_ = {};
}

void UnmapEvents::stop_if_idle() {
  const std::lock_guard lock(mutex_);
  if (ranges_ != 0 || !thread_.joinable()) return;
  const NoCancel no_cancel;
  is_stopping_ = true;
  // The program may have closed our descriptors.
  if (eventfd_write(stop_.get(), 1) != 0) pthread_cancel(thread_.native_handle());
  thread_.join();
  is_stopping_ = false;
  stop_ = {};
}

std::optional<AddressRange> UnmapEvents::read() {
  uffd_msg event{};
  if (syscall(SYS_read, events_.get(), &event, sizeof event) != sizeof event) return std::nullopt;
  return event.event == UFFD_EVENT_UNMAP ? AddressRange{event.arg.remove.start, event.arg.remove.end}
                                         : AddressRange{};
}

bool UnmapEvents::watch(AddressRange range) const {
  uffdio_register request{{range.start, range.size()}, UFFDIO_REGISTER_MODE_WP};
  return control(events_, UFFDIO_REGISTER, &request);
}

// The pages may have passed to the program's own userfaultfd, and most kernels would take that off as well.
void UnmapEvents::unwatch(AddressRange range) const {
  uffdio_range request{range.start, range.size()};
  if (watch(range)) control(events_, UFFDIO_UNREGISTER, &request);
}

UnmapEvents::Edges::iterator UnmapEvents::edge_at(uintptr_t address) {
  const auto next = edges_.upper_bound(address);
  return edges_.try_emplace(next, address,
                            Edge{next != edges_.begin() ? std::prev(next)->second.covering : 0});
}

bool UnmapEvents::add(AddressRange range) {
  const std::lock_guard lock(mutex_);
  if (range.empty() || !start()) return false;
  // The event of an earlier mapping at this address must not be taken for one of this.
  back_off_until([&] { return control(events_, UFFDIO_WRITEPROTECT, nullptr) || errno != EAGAIN; });
  if (edges_.size() >= most_edges) return false;
  const auto first = edge_at(range.start), last = edge_at(range.end);
  ++first->second.ranges;
  ++last->second.ranges;
  for (auto edge = first; edge != last; ++edge) ++edge->second.covering;
  ++ranges_;
  watch(range);
  return true;
}

void UnmapEvents::remove(AddressRange range) {
  const std::lock_guard lock(mutex_);
  const auto first = edges_.find(range.start), last = edges_.find(range.end);
  for (auto edge = first; edge != last; ++edge) {
    if (--edge->second.covering == 0) unwatch({edge->first, std::next(edge)->first});
  }
  for (const auto edge : {first, last}) {
    if (--edge->second.ranges == 0) edges_.erase(edge);
  }
  --ranges_;
}

void UnmapEvents::set_watched(AddressRange range, bool is_watched) {
  const std::lock_guard lock(mutex_);
  auto edge = edges_.upper_bound(range.start);
  if (edge != edges_.begin()) --edge;
  for (; edge != edges_.end() && edge->first < range.end; ++edge) {
    if (edge->second.covering == 0) continue;
    const AddressRange part = range.within({edge->first, std::next(edge)->first});
    is_watched ? static_cast<void>(watch(part)) : unwatch(part);
  }
}

}  // namespace metaroce::os
