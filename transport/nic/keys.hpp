// Memory regions and windows, by their keys.
//
// A key is random, so that a peer cannot guess it. Its top 24 bits find the entry; a window's low byte
// changes with each bind. The caller adds and removes entries only while every worker is stopped, which
// is why no byte of a region is touched after it is gone. Windows change on the data path, under a lock.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "shim/metaroce_shim.h"
#include "transport/core/host.hpp"

namespace metaroce::nic {

// Who asks for memory.
struct Asker {
  const metaroce_shim_pd* pd = nullptr;
  uint32_t qp = 0;
};

class Keys {
 public:
  uint32_t add_region(const metaroce_shim_region& region);
  uint32_t add_window(const metaroce_shim_pd* pd, ibv_mw_type type);
  // These return 0 or an errno value.
  int replace_region(uint32_t key, const metaroce_shim_region& region);
  int remove(uint32_t key);
  void remove_all(const metaroce_shim_pd* pd);

  std::byte* find(const Asker& asker, uint32_t key, uint64_t address, uint64_t length, core::Access access);
  bool bind(const Asker& asker, uint32_t window_key, uint32_t new_key, const ibv_mw_bind_info& info);
  bool invalidate(const Asker& asker, uint32_t key);

 private:
  struct Entry {
    const metaroce_shim_pd* pd = nullptr;
    int window_type = 0;  // 0 for a region.
    uint32_t index = 0;   // The part of the key that never changes.
    uint32_t key = 0;
    unsigned access = 0;
    std::byte* memory = nullptr;
    uint64_t iova = 0;
    uint64_t length = 0;
    uint32_t windows = 0;     // Of a region: how many are bound to it.
    Entry* region = nullptr;  // Of a window that is bound,
    uint32_t qp = 0;          // and for type 2, to which QP.

    std::byte* reach(uint32_t given_key, uint64_t address, uint64_t size, unsigned rights) const;
  };

  std::unique_ptr<Entry>& place_of(uint32_t key) { return entries_[(key >> 8) & (entries_.size() - 1)]; }
  Entry* entry(uint32_t key);
  Entry& add(const metaroce_shim_pd* pd);
  static void assign(Entry& entry, const metaroce_shim_region& region);
  static void unbind(Entry& window);

  // A power of two long and at most half full. A key is drawn until its place is free, so none collide.
  std::vector<std::unique_ptr<Entry>> entries_{16};
  size_t count_ = 0;
  std::mutex windows_mutex_;
};

}  // namespace metaroce::nic
