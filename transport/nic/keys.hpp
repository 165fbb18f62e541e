// Memory regions and windows, by their keys.
//
// A key is random, so that a peer cannot guess it. Its top 24 bits find the entry; a window's low byte
// changes with each bind.
//
// Each access to memory looks its key up, and runs within the same RCU section. Whatever revokes a key waits
// for the accesses in progress, so no byte moves through it afterwards. Any thread may call anything here.
// Only what takes an Asker needs a worker's lock.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "shim/metaroce_shim.h"
#include "transport/core/memory.hpp"
#include "transport/os/cause.hpp"
#include "transport/os/registered_pages.hpp"

namespace metaroce::nic {

// Who asks for memory.
struct Asker {
  const metaroce_shim_pd* pd = nullptr;
  uint32_t qp = 0;
  unsigned worker = 0;  // Whose lock it holds.
};

// A range that is asked for through a key.
struct KeyedRange {
  Asker asker;
  uint32_t key = 0;
  core::Access access = core::Access::local_read;
  uint64_t address = 0;
  uint64_t length = 0;
};

// Some bytes of a range.
struct Part {
  uint64_t offset = 0;
  uint64_t length = 0;
};

// The access flag that it needs.
const char* name_of_right(core::Access access);

class Keys {
 public:
  Keys();
  ~Keys();

  uint32_t add_region(const metaroce_shim_region& region);
  uint32_t add_window(const metaroce_shim_pd* pd, ibv_mw_type type);
  // These return 0 or an errno value.
  int replace_region(uint32_t key, const metaroce_shim_region& region);
  int remove(uint32_t key);
  void remove_all(const metaroce_shim_nic& nic);

  // Returns `use(memory)`, which is null unless the key gives that access to the whole range, and the bytes
  // that `use` will touch have not been unmapped. That stays so meanwhile, so it should do no more than copy.
  template <class Use>
  auto with_memory(const KeyedRange& range, Part touched, Use use) {
    return mappings_.access(range.asker.worker, [&] { return use(find(range, touched)); });
  }

  // Why `with_memory` gave none, or the memory could not be touched.
  os::Cause explain(const KeyedRange& range);

  // Whether it names a region that has IBV_ACCESS_RELAXED_ORDERING. A window never does.
  bool is_relaxed(const Asker& asker, uint32_t key);

  // Neither allocates.
  bool bind(const Asker& asker, const core::Binding& binding);
  bool invalidate(const Asker& asker, uint32_t key);

 private:
  struct Entry;
  // A power of two long and at most half full. A key is drawn until its place is free, so none collide.
  using Table = std::vector<std::atomic<Entry*>>;

  std::atomic<Entry*>& place_of(uint32_t key) const;
  Entry* entry(uint32_t key) const;
  std::byte* find(const KeyedRange& range, Part touched);
  uint32_t add(std::unique_ptr<Entry> entry);
  void grow();

  os::MappingWatch& mappings_ = os::MappingWatch::of_process();
  std::atomic<Table*> table_;
  // Held to add, replace or remove an entry. The data path never takes it.
  std::mutex table_mutex_;
  size_t count_ = 0;
  // Covers what windows are bound to, and keeps entries and the table from going. It is held only briefly.
  std::mutex windows_mutex_;
};

}  // namespace metaroce::nic
