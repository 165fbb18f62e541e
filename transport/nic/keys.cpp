#include "transport/nic/keys.hpp"

#include <sys/random.h>

#include <cerrno>
#include <optional>
#include <utility>

#include "transport/nic/nic.hpp"
#include "transport/os/system.hpp"

namespace metaroce::nic {
namespace {

using core::Access;

constexpr uint32_t index_of(uint32_t key) { return key >> 8; }

unsigned rights_for(Access access) {
  switch (access) {
    case Access::local_write:
    case Access::receive:
      return IBV_ACCESS_LOCAL_WRITE;
    case Access::remote_read:
      return IBV_ACCESS_REMOTE_READ;
    case Access::remote_write:
      return IBV_ACCESS_REMOTE_WRITE;
    case Access::remote_atomic:
      return IBV_ACCESS_REMOTE_ATOMIC;
    default:
      return 0;
  }
}

// What a key opens.
struct Grant {
  std::byte* reach(uint32_t given_key, uint64_t address, uint64_t size, unsigned rights) const {
    const uint64_t offset = address - iova;
    const bool is_inside = address >= iova && offset <= length && size <= length - offset;
    return given_key == key && (access & rights) == rights && is_inside ? memory + offset : nullptr;
  }

  uint32_t key = 0;
  unsigned access = 0;
  std::byte* memory = nullptr;
  uint64_t iova = 0;
  uint64_t length = 0;
};

}  // namespace

struct Keys::Entry {
  Entry(const metaroce_shim_region& region, os::MappingWatch& mappings)
      : pd(region.pd),
        grant{0, region.access, static_cast<std::byte*>(region.address), region.iova, region.length},
        pages(std::in_place, mappings, region.address, region.length) {}
  Entry(const metaroce_shim_pd* owner, ibv_mw_type type) : pd(owner), window_type(type) {}

  void name(uint32_t key) {
    index = index_of(key);
    grant.key = key;
  }
  void unbind() {
    if (region != nullptr) --region->windows;
    region = nullptr;
  }

  const metaroce_shim_pd* const pd;
  const int window_type = 0;                 // 0 for a region.
  uint32_t index = 0;                        // The part of the key that never changes.
  Grant grant;                               // Only a window's changes.
  std::optional<os::RegisteredPages> pages;  // Of a region.
  uint32_t windows = 0;                      // Of a region: how many are bound to it.
  Entry* region = nullptr;                   // Of a window that is bound,
  uint32_t qp = 0;                           // and for type 2, to which QP.
};

Keys::Keys() : table_(new Table(16)) {}

Keys::~Keys() {
  for (const Entry* const held : *table_) delete held;
  delete table_;
  mappings_.rest();
}

std::atomic<Keys::Entry*>& Keys::place_of(uint32_t key) const {
  Table& table = *table_;
  return table[index_of(key) & (table.size() - 1)];
}

Keys::Entry* Keys::entry(uint32_t key) const {
  Entry* const found = place_of(key);
  return found != nullptr && found->index == index_of(key) ? found : nullptr;
}

void Keys::grow() {
  auto table = std::make_unique<Table>(2 * table_.load()->size());
  for (Entry* const held : *table_) {
    if (held != nullptr) (*table)[held->index & (table->size() - 1)].store(held, std::memory_order_relaxed);
  }
  {
    const std::lock_guard lock(windows_mutex_);
    table.reset(table_.exchange(table.release()));
  }
  mappings_.synchronize();
}

uint32_t Keys::add(std::unique_ptr<Entry> entry) {
  const std::lock_guard lock(table_mutex_);
  if (2 * count_ >= table_.load()->size()) grow();
  uint32_t key = 0;
  while (index_of(key) == 0 || place_of(key) != nullptr) {
    if (getrandom(&key, sizeof key, 0) < 0 && errno != EINTR) throw os::system_error("make a key");
  }
  entry->name(key);
  place_of(key) = entry.release();
  ++count_;
  return key;
}

uint32_t Keys::add_region(const metaroce_shim_region& region) {
  return add(std::make_unique<Entry>(region, mappings_));
}

uint32_t Keys::add_window(const metaroce_shim_pd* pd, ibv_mw_type type) {
  return add(std::make_unique<Entry>(pd, type));
}

int Keys::replace_region(uint32_t key, const metaroce_shim_region& region) {
  auto swapped = std::make_unique<Entry>(region, mappings_);
  {
    const std::lock_guard lock(table_mutex_), bindings(windows_mutex_);
    const Entry* const found = entry(key);
    if (found == nullptr || found->window_type != 0) return EINVAL;
    if (found->windows != 0) return os::refuse(EBUSY, "a window is still bound to it");
    swapped->name(found->grant.key);
    swapped.reset(place_of(key).exchange(swapped.release()));
  }
  mappings_.synchronize();
  return 0;
}

int Keys::remove(uint32_t key) {
  std::unique_ptr<Entry> removed;
  {
    const std::lock_guard lock(table_mutex_), bindings(windows_mutex_);
    Entry* const found = entry(key);
    if (found == nullptr) return EINVAL;
    if (found->windows != 0) return os::refuse(EBUSY, "a window is still bound to it");
    found->unbind();
    removed.reset(place_of(key).exchange(nullptr));
    --count_;
  }
  mappings_.synchronize();
  return 0;
}

// A window is bound only within its own PD, so none is left bound to what goes.
void Keys::remove_all(const metaroce_shim_nic& nic) {
  const std::lock_guard lock(table_mutex_);
  for (std::atomic<Entry*>& place : *table_) {
    if (place == nullptr || &place.load()->pd->nic != &nic) continue;
    std::unique_lock bindings(windows_mutex_);
    const std::unique_ptr<Entry> removed(place.exchange(nullptr));
    bindings.unlock();
    --count_;
    mappings_.synchronize();
  }
}

std::byte* Keys::find(const KeyedRange& range, Part touched) {
  const Asker& asker = range.asker;
  const Entry* const found = entry(range.key);
  if (found == nullptr || found->pd != asker.pd) return nullptr;
  const unsigned rights = rights_for(range.access);
  const auto reach_in = [&](const Entry& region) {
    std::byte* const memory = found->grant.reach(range.key, range.address, range.length, rights);
    return memory != nullptr && !region.pages->has_lost(memory + touched.offset, touched.length) ? memory
                                                                                                 : nullptr;
  };
  if (found->window_type == 0) return reach_in(*found);

  const std::lock_guard lock(windows_mutex_);
  const bool is_local = (rights & ~IBV_ACCESS_LOCAL_WRITE) == 0;
  if (is_local || found->region == nullptr ||
      (found->window_type == IBV_MW_TYPE_2 && found->qp != asker.qp)) {
    return nullptr;
  }
  return reach_in(*found->region);
}

os::Cause Keys::explain(const KeyedRange& range) {
  const std::lock_guard lock(windows_mutex_);
  const Entry* const found = entry(range.key);
  const unsigned rights = rights_for(range.access);
  if (found == nullptr || found->grant.key != range.key) {
    os::refuse(0, "no region or window has that key");
  } else if (const Grant& grant = found->grant; found->pd != range.asker.pd) {
    os::refuse(0, "the key is of another PD than the QP");
  } else if (found->window_type != 0 &&
             (found->region == nullptr || (rights & ~IBV_ACCESS_LOCAL_WRITE) == 0)) {
    os::refuse(0, "the key is a window's, which must be bound, and is no lkey");
  } else if (found->window_type == IBV_MW_TYPE_2 && found->qp != range.asker.qp) {
    os::refuse(0, "the window is bound to QP %#x", found->qp);
  } else if ((grant.access & rights) != rights) {
    os::refuse(0, "the key lacks %s", name_of_right(range.access));
  } else if (grant.reach(range.key, range.address, range.length, rights) == nullptr) {
    os::refuse(0, "the key covers only %lu bytes at %#lx", grant.length, grant.iova);
  } else {
    os::refuse(0, "that memory was unmapped or protected after it was registered");
  }
  return os::take_cause();
}

const char* name_of_right(Access access) {
  return access == Access::remote_read     ? "IBV_ACCESS_REMOTE_READ"
         : access == Access::remote_write  ? "IBV_ACCESS_REMOTE_WRITE"
         : access == Access::remote_atomic ? "IBV_ACCESS_REMOTE_ATOMIC"
                                           : "IBV_ACCESS_LOCAL_WRITE";
}

bool Keys::is_relaxed(const Asker& asker, uint32_t key) {
  return mappings_.access(asker.worker, [&] {
    const Entry* const found = entry(key);
    return found != nullptr && found->window_type == 0 && found->grant.key == key &&
           (found->grant.access & IBV_ACCESS_RELAXED_ORDERING) != 0;
  });
}

bool Keys::bind(const Asker& asker, const core::Binding& binding) {
  const auto& [window_key, new_key, region_key, access, address, length] = binding;
  std::unique_lock lock(windows_mutex_);
  Entry* const window = entry(window_key);
  if (window == nullptr || window->window_type == 0 || window->pd != asker.pd) return false;
  const bool is_type_2 = window->window_type == IBV_MW_TYPE_2;
  if (is_type_2 && (window->region != nullptr || length == 0)) return false;

  Entry* region = nullptr;
  std::byte* memory = nullptr;
  if (length != 0) {
    region = entry(region_key);
    if (region == nullptr || region->window_type != 0 || region->pd != asker.pd) return false;
    const bool writes = (access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
    const unsigned rights = IBV_ACCESS_MW_BIND | (writes ? IBV_ACCESS_LOCAL_WRITE : 0);
    memory = region->grant.reach(region_key, address, length, rights);
    if (memory == nullptr) return false;
    ++region->windows;
  }
  window->unbind();
  window->grant = {.key = window->index << 8 | (new_key & 0xFF),
                   .access = access,
                   .memory = memory,
                   .iova = (access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : address,
                   .length = length};
  window->region = region;
  window->qp = asker.qp;
  lock.unlock();
  if (!is_type_2) mappings_.synchronize();
  return true;
}

bool Keys::invalidate(const Asker& asker, uint32_t key) {
  std::unique_lock lock(windows_mutex_);
  Entry* const window = entry(key);
  if (window == nullptr || window->window_type != IBV_MW_TYPE_2 || window->pd != asker.pd ||
      window->grant.key != key || window->region == nullptr) {
    return false;
  }
  window->unbind();
  lock.unlock();
  mappings_.synchronize();
  return true;
}

}  // namespace metaroce::nic
