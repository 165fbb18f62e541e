// Hears from the kernel, through a userfaultfd, when watched pages are unmapped by any means.
//
// Pages are registered for write protection, which is never turned on, so no fault comes here. The thread
// that unmaps waits until the event has been read, and may hold the allocator's lock. So the reader never
// allocates.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include "transport/os/address_range.hpp"
#include "transport/os/fd.hpp"

namespace metaroce::os {

class UnmapEvents {
 public:
  // `on_event` runs on a thread of its own whenever `read` has something.
  explicit UnmapEvents(std::function<void()> on_event) : on_event_(std::move(on_event)) {}

  // Ranges may overlap, and are watched where the kernel allows. False: it was not added.
  bool add(AddressRange range);
  void remove(AddressRange range);
  // For what has been added within the range.
  void set_watched(AddressRange range, bool is_watched);
  // Ends the thread, if nothing is watched. The next `add` starts another.
  void stop_if_idle();

  std::optional<AddressRange> read();

 private:
  // An address where ranges start or end.
  struct Edge {
    uint32_t covering = 0;  // The ranges that have the pages from here to the next edge.
    uint32_t ranges = 0;    // Those that start or end here.
  };
  using Edges = std::map<uintptr_t, Edge>;

  bool start();
  void run();
  bool watch(AddressRange range) const;
  void unwatch(AddressRange range) const;
  Edges::iterator edge_at(uintptr_t address);

  const std::function<void()> on_event_;
  std::recursive_mutex mutex_;  // Starting the thread may call `realloc`, and so `set_watched`.
  Edges edges_;
  size_t ranges_ = 0;
  Fd events_;
  Fd stop_;
  std::atomic<bool> is_stopping_{false};  // Also orders the last use of `events_` before its closing.
  std::thread thread_;
};

}  // namespace metaroce::os
