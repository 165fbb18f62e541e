#include "transport/nic/keys.hpp"

#include <sys/random.h>

#include <cerrno>
#include <utility>

#include "transport/os/system.hpp"

namespace metaroce::nic {
namespace {

constexpr uint32_t index_of(uint32_t key) { return key >> 8; }

unsigned rights_for(core::Access access) {
  switch (access) {
    case core::Access::local_write:
      return IBV_ACCESS_LOCAL_WRITE;
    case core::Access::remote_read:
      return IBV_ACCESS_REMOTE_READ;
    case core::Access::remote_write:
      return IBV_ACCESS_REMOTE_WRITE;
    case core::Access::remote_atomic:
      return IBV_ACCESS_REMOTE_ATOMIC;
    default:
      return 0;
  }
}

}  // namespace

std::byte* Keys::Entry::reach(uint32_t given_key, uint64_t address, uint64_t size, unsigned rights) const {
  const uint64_t offset = address - iova;
  const bool is_inside = address >= iova && offset <= length && size <= length - offset;
  return given_key == key && (access & rights) == rights && is_inside ? memory + offset : nullptr;
}

Keys::Entry* Keys::entry(uint32_t key) {
  Entry* const found = place_of(key).get();
  return found != nullptr && found->index == index_of(key) ? found : nullptr;
}

Keys::Entry& Keys::add(const metaroce_shim_pd* pd) {
  if (2 * count_ >= entries_.size()) {
    for (auto& moved : std::exchange(entries_, decltype(entries_)(2 * entries_.size()))) {
      if (moved != nullptr) place_of(moved->key) = std::move(moved);
    }
  }
  uint32_t key = 0;
  while (index_of(key) == 0 || place_of(key) != nullptr) {
    if (getrandom(&key, sizeof key, 0) < 0 && errno != EINTR) throw os::system_error("make a key");
  }
  place_of(key) = std::make_unique<Entry>(Entry{.pd = pd, .index = index_of(key), .key = key});
  ++count_;
  return *place_of(key);
}

void Keys::assign(Entry& entry, const metaroce_shim_region& region) {
  entry.pd = region.pd;
  entry.access = region.access;
  entry.memory = static_cast<std::byte*>(region.address);
  entry.iova = region.iova;
  entry.length = region.length;
}

uint32_t Keys::add_region(const metaroce_shim_region& region) {
  Entry& added = add(region.pd);
  assign(added, region);
  return added.key;
}

uint32_t Keys::add_window(const metaroce_shim_pd* pd, ibv_mw_type type) {
  Entry& added = add(pd);
  added.window_type = type;
  return added.key;
}

int Keys::replace_region(uint32_t key, const metaroce_shim_region& region) {
  Entry* const found = entry(key);
  if (found == nullptr || found->window_type != 0) return EINVAL;
  if (found->windows != 0) return EBUSY;
  assign(*found, region);
  return 0;
}

int Keys::remove(uint32_t key) {
  Entry* const found = entry(key);
  if (found == nullptr) return EINVAL;
  if (found->windows != 0) return EBUSY;
  unbind(*found);
  place_of(key).reset();
  --count_;
  return 0;
}

// A window is bound only within its own PD, so none is left bound to what goes.
void Keys::remove_all(const metaroce_shim_pd* pd) {
  for (auto& held : entries_) {
    if (held == nullptr || held->pd != pd) continue;
    held.reset();
    --count_;
  }
}

std::byte* Keys::find(const Asker& asker, uint32_t key, uint64_t address, uint64_t length,
                      core::Access access) {
  const Entry* const found = entry(key);
  if (found == nullptr || found->pd != asker.pd) return nullptr;
  if (found->window_type == 0) return found->reach(key, address, length, rights_for(access));

  const std::lock_guard lock(windows_mutex_);
  const bool is_local = access == core::Access::local_read || access == core::Access::local_write;
  if (is_local || found->region == nullptr ||
      (found->window_type == IBV_MW_TYPE_2 && found->qp != asker.qp)) {
    return nullptr;
  }
  return found->reach(key, address, length, rights_for(access));
}

bool Keys::bind(const Asker& asker, uint32_t window_key, uint32_t new_key, const ibv_mw_bind_info& info) {
  const std::lock_guard lock(windows_mutex_);
  Entry* const window = entry(window_key);
  if (window == nullptr || window->window_type == 0 || window->pd != asker.pd) return false;
  const bool is_type_2 = window->window_type == IBV_MW_TYPE_2;
  if (is_type_2 && (window->region != nullptr || info.length == 0)) return false;

  Entry* region = nullptr;
  std::byte* memory = nullptr;
  if (info.length != 0) {
    region = info.mr != nullptr ? entry(info.mr->lkey) : nullptr;
    if (region == nullptr || region->window_type != 0 || region->pd != asker.pd) return false;
    const bool writes = (info.mw_access_flags & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
    const unsigned rights = IBV_ACCESS_MW_BIND | (writes ? IBV_ACCESS_LOCAL_WRITE : 0);
    memory = region->reach(info.mr->lkey, info.addr, info.length, rights);
    if (memory == nullptr) return false;
    ++region->windows;
  }
  unbind(*window);
  window->key = (window->key & ~0xFFU) | (new_key & 0xFF);
  window->access = info.mw_access_flags;
  window->memory = memory;
  window->iova = (info.mw_access_flags & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : info.addr;
  window->length = info.length;
  window->region = region;
  window->qp = asker.qp;
  return true;
}

bool Keys::invalidate(const Asker& asker, uint32_t key) {
  const std::lock_guard lock(windows_mutex_);
  Entry* const window = entry(key);
  if (window == nullptr || window->window_type != IBV_MW_TYPE_2 || window->pd != asker.pd ||
      window->key != key || window->region == nullptr) {
    return false;
  }
  unbind(*window);
  return true;
}

void Keys::unbind(Entry& window) {
  if (window.region != nullptr) --window.region->windows;
  window.region = nullptr;
}

}  // namespace metaroce::nic
