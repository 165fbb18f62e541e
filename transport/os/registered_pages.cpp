#include "transport/os/registered_pages.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>

#include <bit>
#include <new>

#include "transport/os/preload.hpp"

extern "C" void* __curbrk;  // NOLINT(bugprone-reserved-identifier): glibc's copy of the program break.

namespace metaroce::os {
namespace {

constinit std::atomic<MappingWatch*> current{nullptr};
constinit MappingHooks hooks{};

// Calls `visit(word, mask)` for the bits of `part` in a bitmap of the pages of `whole`.
template <class Visit>
void for_each_word(AddressRange whole, AddressRange part, Visit visit) {
  part = part.within(whole);
  if (part.empty()) return;
  const size_t page = getpagesize(), end = (part.end - whole.start) / page;
  for (size_t bit = (part.start - whole.start) / page; bit < end; bit = (bit | 63) + 1) {
    visit(bit / 64, ~uint64_t{0} >> (64 - std::min(end - bit, 64 - bit % 64)) << bit % 64);
  }
}

}  // namespace

RegisteredPages::RegisteredPages(MappingWatch& watch, const void* address, size_t length)
    : watch_(watch),
      range_(AddressRange::pages_of(address, length)),
      holes_(static_cast<uint64_t*>(std::calloc(range_.size() / getpagesize() / 64 + 1, sizeof(uint64_t))),
             std::free) {
  if (!holes_) throw std::bad_alloc();
  watch.add(*this);
}

RegisteredPages::~RegisteredPages() { watch_.remove(*this); }

bool RegisteredPages::look_for_hole(AddressRange pages) const {
  const std::lock_guard lock(watch_.mutex_);
  bool found = false;
  for (const auto* call = watch_.unmappings_.load(); call != nullptr; call = call->next) {
    found |= serial_ <= call->serial && !call->range.within(pages).empty();
  }
  if (!has_holes_) return found;
  for_each_word(range_, pages, [&](size_t word, uint64_t mask) { found |= (holes_[word] & mask) != 0; });
  return found;
}

void RegisteredPages::lose(AddressRange pages) {
  for_each_word(range_, pages, [&](size_t word, uint64_t mask) { holes_[word] |= mask; });
  has_holes_ = true;
}

MappingWatch& MappingWatch::of_process() {
  // A child's threads are gone, and the lock may be held.
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
    if (&metaroce_preload != nullptr) metaroce_preload.mapping_hooks = nullptr;
    current = nullptr;
  });
  if (current == nullptr) current = new MappingWatch;
  return *current;
}

MappingWatch::MappingWatch() {
  hooks.unmap = [](AddressRange at_risk, AddressRange (*call)(void*), void* argument) {
    current.load()->unmap(at_risk, call, argument);
  };
  hooks.heap_shrank = [] {
    MappingWatch& watch = *current;
    std::unique_lock lock(watch.mutex_);
    watch.follow_heap();
    lock.unlock();
    watch.synchronize();
  };
  hooks.find_holes = [] {
    MappingWatch& watch = *current;
    std::unique_lock lock(watch.mutex_);
    for (const auto& [width, start, pages] : watch.regions_) watch.look_for_holes(*pages, pages->range_);
    lock.unlock();
    watch.synchronize();
  };
  hooks.set_watched = [](AddressRange range, bool is_watched) {
    current.load()->events_.set_watched(range, is_watched);
  };
}

MappingWatch::Place MappingWatch::place_of(RegisteredPages& pages) {
  return {std::bit_width(pages.range_.size()), pages.range_.start, &pages};
}

void MappingWatch::add(RegisteredPages& pages) {
  std::set<Place> added{place_of(pages)};
  pages.has_events_ = events_.add(pages.range_);
  const std::lock_guard lock(mutex_);
  follow_heap();
  pages.serial_ = ++serial_;
  regions_.merge(added);
  if (&metaroce_preload != nullptr) metaroce_preload.mapping_hooks = &hooks;
}

void MappingWatch::remove(RegisteredPages& pages) {
  if (pages.has_events_) events_.remove(pages.range_);
  std::unique_lock lock(mutex_);
  const auto removed = regions_.extract(place_of(pages));
  lock.unlock();
}

template <class Visit>
void MappingWatch::for_each_in(AddressRange range, Visit visit) {
  for (auto place = regions_.begin(); place != regions_.end() && !range.empty();) {
    const unsigned width = std::get<0>(*place);
    const uintptr_t lowest = range.start - std::min(range.start, uintptr_t{1} << width);
    const auto end = regions_.lower_bound({width, range.end, nullptr});
    for (place = regions_.lower_bound({width, lowest, nullptr}); place != end; ++place) {
      if (RegisteredPages& pages = *std::get<2>(*place); !pages.range_.within(range).empty()) visit(pages);
    }
    place = regions_.lower_bound({width + 1, 0, nullptr});
  }
}

void MappingWatch::lose(AddressRange range, uint64_t serial) {
  for_each_in(range, [&](RegisteredPages& pages) {
    if (pages.serial_ <= serial) pages.lose(range);
  });
}

void MappingWatch::follow_heap() {
  void* const end = __atomic_load_n(&__curbrk, __ATOMIC_RELAXED);
  const uintptr_t before = hooks.heap_end.exchange(reinterpret_cast<uintptr_t>(end));
  const auto page_end = [](uintptr_t address) { return AddressRange::pages_of(nullptr, address).end; };
  lose({page_end(reinterpret_cast<uintptr_t>(end)), page_end(before)});
}

void MappingWatch::look_for_holes(RegisteredPages& pages, AddressRange range) {
  if (syscall(SYS_msync, range.start, range.size(), MS_ASYNC) == 0) return;
  const uintptr_t middle = range.start + range.size() / getpagesize() / 2 * getpagesize();
  if (middle == range.start) return pages.lose(range);
  look_for_holes(pages, {range.start, middle});
  look_for_holes(pages, {middle, range.end});
}

void MappingWatch::unmap(AddressRange at_risk, AddressRange (*call)(void*), void* argument) {
  std::unique_lock lock(mutex_);
  bool is_registered = false;
  for_each_in(at_risk, [&](RegisteredPages&) { is_registered = true; });
  Unmapping own{at_risk, serial_, unmappings_};
  if (is_registered) unmappings_ = &own;
  lock.unlock();
  if (is_registered) synchronize();
  const AddressRange lost = call(argument);
  if (!is_registered) return;

  lock.lock();
  lose(lost, own.serial);
  if (unmappings_ == &own) unmappings_ = own.next;
  for (Unmapping* other = unmappings_; other != nullptr; other = other->next) {
    if (other->next == &own) other->next = own.next;
  }
}

// Reading an event lets the thread that caused it go on, so accesses wait until the holes are marked.
void MappingWatch::read_events() {
  is_reading_events_ = true;
  synchronize();
  const std::lock_guard lock(mutex_);
  while (const auto range = events_.read()) lose(*range);
  is_reading_events_ = false;
}

}  // namespace metaroce::os
