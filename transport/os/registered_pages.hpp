// Which pages of a region have been unmapped since it was registered. Memory is not pinned, so without this a
// key would reach whatever is mapped there next.
//
// Two sources tell: the preload, before a call of libc unmaps anything, and the kernel's events, which cover
// system calls that go round libc.
#pragma once

#include <atomic>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <set>
#include <tuple>

#include "transport/os/backoff.hpp"
#include "transport/os/rcu.hpp"
#include "transport/os/unmap_events.hpp"

namespace metaroce::os {

class MappingWatch;

class RegisteredPages {
 public:
  RegisteredPages(MappingWatch& watch, const void* address, size_t length);
  RegisteredPages(const RegisteredPages&) = delete;
  ~RegisteredPages();

  // Whether any of these bytes is gone, or going. To be asked within `MappingWatch::access`.
  bool has_lost(const void* address, size_t length) const;

 private:
  friend class MappingWatch;

  bool look_for_hole(AddressRange pages) const;
  void lose(AddressRange pages);

  MappingWatch& watch_;
  const AddressRange range_;
  uint64_t serial_ = 0;
  bool has_events_ = false;
  std::atomic<bool> has_holes_{false};
  // A bit for each page. It is set aside beforehand, but takes memory only once it is written to.
  const std::unique_ptr<uint64_t[], decltype(&std::free)> holes_;
};

// One for each process. It is never destroyed, since any thread may be in `free` at any time.
class MappingWatch {
 public:
  // Made by the first call in each process, which must have no rival.
  static MappingWatch& of_process();

  // Returns `use()`. An unmapping that it has not seen through `has_lost` waits for it. `index` is
  // that of an Rcu::Reader.
  template <class Use>
  auto access(unsigned index, Use use) {
    for (;; back_off_until([&] { return !is_reading_events_; })) {
      const Rcu::Reader reader(rcu_, index);
      if (!is_reading_events_) return use();
    }
  }
  // Waits for each `access` that is in progress.
  void synchronize() const { rcu_.synchronize(); }
  // Ends its thread, if nothing is registered.
  void rest() { events_.stop_if_idle(); }

 private:
  friend class RegisteredPages;

  // A call in progress. Regions that are registered later lie in whatever has taken the range's place.
  struct Unmapping {
    AddressRange range;
    uint64_t serial = 0;
    Unmapping* next = nullptr;
  };
  // By the bit width of the size, so that the regions that reach an address can be found.
  using Place = std::tuple<unsigned, uintptr_t, RegisteredPages*>;

  MappingWatch();
  static Place place_of(RegisteredPages& pages);
  void add(RegisteredPages& pages);
  void remove(RegisteredPages& pages);
  template <class Visit>
  void for_each_in(AddressRange range, Visit visit);
  void lose(AddressRange range, uint64_t serial = UINT64_MAX);
  void follow_heap();
  void look_for_holes(RegisteredPages& pages, AddressRange range);

  void unmap(AddressRange at_risk, AddressRange (*call)(void*), void* argument);
  void read_events();

  Rcu rcu_;
  std::atomic<bool> is_reading_events_{false};
  std::atomic<Unmapping*> unmappings_{nullptr};
  UnmapEvents events_{[this] { read_events(); }};
  std::mutex mutex_;  // `free` may take it, so nothing is allocated or freed under it.
  std::set<Place> regions_;
  uint64_t serial_ = 0;
};

inline bool RegisteredPages::has_lost(const void* address, size_t length) const {
  // In this order, since a call marks its holes before it leaves the list.
  return (watch_.unmappings_ != nullptr || has_holes_) &&
         look_for_hole(AddressRange::pages_of(address, length));
}

}  // namespace metaroce::os
