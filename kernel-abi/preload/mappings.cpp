// Tells the engine of each call that may unmap registered memory, before the pages can be used again.
// Until memory has been registered, every call passes straight through.
#include <gnu/libc-version.h>
#include <linux/userfaultfd.h>
#include <malloc.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "kernel-abi/preload/interpose.hpp"
#include "transport/os/preload.hpp"

extern "C" void* __curbrk;  // NOLINT(bugprone-reserved-identifier): glibc's copy of the program break.

namespace metaroce::preload {
namespace {

using os::AddressRange;

const os::MappingHooks* hooks() { return metaroce_preload.mapping_hooks.load(std::memory_order_acquire); }

// Returns `call()`. `lost` tells from that result which part of `at_risk` is gone.
template <class Call, class Lost>
auto unmapping(AddressRange at_risk, Call call, Lost lost) {
  const os::MappingHooks* const engine = hooks();
  if (engine == nullptr || at_risk.empty()) return call();
  decltype(call()) result{};
  int error = 0;
  auto run = [&] {
    result = call();
    error = errno;
    return lost(result);
  };
  engine->unmap(at_risk, [](void* each) { return (*static_cast<decltype(run)*>(each))(); }, &run);
  errno = error;
  return result;
}

// For a call that gives `failure` if it has changed nothing.
template <class Call, class Result>
Result replacing(const void* address, size_t length, Result failure, Call call) {
  const auto range = AddressRange::pages_of(address, length);
  return unmapping(range, call, [&](Result result) { return result != failure ? range : AddressRange{}; });
}

// A userfaultfd on a part of a mapping splits it in two, and the kernel resizes only a whole one.
template <class Call>
auto unwatched(AddressRange range, Call call) {
  const os::MappingHooks* const engine = hooks();
  if (engine == nullptr) return call();
  engine->set_watched(range, false);
  const auto result = call();
  const int error = errno;
  engine->set_watched(range, true);
  errno = error;
  return result;
}

void check_heap() {
  const os::MappingHooks* const engine = hooks();
  const auto end = reinterpret_cast<uintptr_t>(__atomic_load_n(&__curbrk, __ATOMIC_RELAXED));
  if (engine != nullptr && end < engine->heap_end.load(std::memory_order_relaxed)) engine->heap_shrank();
}

void find_holes() {
  const int error = errno;
  if (const os::MappingHooks* const engine = hooks()) engine->find_holes();
  errno = error;
}

// Other allocators unmap through the calls that we interpose. glibc's does not, so we read its block headers.
const bool allocator_is_glibc = [] {
  Dl_info allocator{}, libc{};
  return dladdr(Next<"free">::find(), &allocator) != 0 &&
         dladdr(reinterpret_cast<void*>(&gnu_get_libc_version), &libc) != 0 &&
         allocator.dli_fbase == libc.dli_fbase;
}();

// This tunable makes an arena's heaps as large as four huge pages.
const bool has_usual_heaps = [] {
  const char* const tunables = getenv("GLIBC_TUNABLES");
  return tunables == nullptr || strstr(tunables, "glibc.malloc.hugetlb") == nullptr;
}();

size_t header_of(const void* block) { return static_cast<const size_t*>(block)[-1]; }
bool has_own_mapping(const void* block) { return (header_of(block) & 2) != 0; }
AddressRange pages_of(void* block) { return AddressRange::pages_of(block, malloc_usable_size(block)); }

// A thread's arena grows by heaps of 64 MiB. All but the first, which holds the arena, go once they are
// empty.
void* passing_heap_of(const void* block) {
  constexpr uintptr_t heap_mask = ~((uintptr_t{64} << 20) - 1);
  if ((header_of(block) & 4) == 0 || !has_usual_heaps) return nullptr;
  const uintptr_t heap = reinterpret_cast<uintptr_t>(block) & heap_mask;
  const uintptr_t arena = *reinterpret_cast<const uintptr_t*>(heap);
  return (arena & heap_mask) != heap ? reinterpret_cast<void*>(heap) : nullptr;
}

// Runs a call that frees a block of one of glibc's heaps.
template <class Call>
void* shrinking_heap(void* block, Call call) {
  void* const heap = passing_heap_of(block);
  void* const result = call();
  const int error = errno;
  if (unsigned char residence = 0; heap != nullptr && mincore(heap, 1, &residence) != 0) find_holes();
  check_heap();
  errno = error;
  return result;
}

// Before our constructors have run, looking for `free` may call it. That one block is left.
void* real_free(void* block) {
  static constinit std::atomic<void (*)(void*)> real{nullptr};
  if (real.load(std::memory_order_relaxed) == nullptr) {
    real = [](void*) {};
    real = reinterpret_cast<void (*)(void*)>(Next<"free">::find());
  }
  real.load(std::memory_order_relaxed)(block);
  return nullptr;
}

template <Name name>
void* map(void* address, size_t length, int protection, int flags, int fd, off_t offset) {
  return replacing(address, (flags & MAP_FIXED) != 0 ? length : 0, MAP_FAILED, [&] {
    return Next<name>::template call<void*>(address, length, protection, flags, fd, offset);
  });
}

}  // namespace

INTERPOSE(int, munmap, void* address, size_t length) {
  return replacing(address, length, -1, [&] { return Next<"munmap">::call<int>(address, length); });
}

INTERPOSE(void*, mmap, void* address, size_t length, int protection, int flags, int fd, off_t offset) {
  return map<"mmap">(address, length, protection, flags, fd, offset);
}

INTERPOSE(void*, mmap64, void* address, size_t length, int protection, int flags, int fd, off_t offset) {
  return map<"mmap64">(address, length, protection, flags, fd, offset);
}

INTERPOSE(void*, mremap, void* address, size_t old_length, size_t length, int flags, void* target) {
  const auto whole = AddressRange::pages_of(address, old_length);
  const AddressRange tail{AddressRange::pages_of(address, length).end, whole.end};
  const bool may_move = flags != 0 && (length > old_length || flags != MREMAP_MAYMOVE);
  const auto resize = [&] {
    return replacing(target, (flags & MREMAP_FIXED) != 0 ? length : 0, MAP_FAILED,
                     [&] { return Next<"mremap">::call<void*>(address, old_length, length, flags, target); });
  };
  const auto lost = [&](void* result) {
    return result == MAP_FAILED ? AddressRange{} : result == address ? tail : whole;
  };
  return unwatched(whole, [&] { return unmapping(may_move ? whole : tail, resize, lost); });
}

INTERPOSE(void*, shmat, int id, const void* address, int flags) {
  shmid_ds segment{};
  if ((flags & SHM_REMAP) != 0) shmctl(id, IPC_STAT, &segment);
  return replacing(address, segment.shm_segsz, MAP_FAILED,
                   [&] { return Next<"shmat">::call<void*>(id, address, flags); });
}

INTERPOSE(int, shmdt, const void* address) {
  const int result = Next<"shmdt">::call<int>(address);
  find_holes();
  return result;
}

INTERPOSE(int, brk, void* end) {
  const int result = Next<"brk">::call<int>(end);
  check_heap();
  return result;
}

INTERPOSE(void*, sbrk, intptr_t change) {
  void* const result = Next<"sbrk">::call<void*>(change);
  check_heap();
  return result;
}

INTERPOSE(int, malloc_trim, size_t padding) {
  const int result = Next<"malloc_trim">::call<int>(padding);
  check_heap();
  return result;
}

INTERPOSE(void, free, void* block) {
  const auto call = [&] { return real_free(block); };
  if (hooks() == nullptr || block == nullptr || !allocator_is_glibc) {
    call();
  } else if (has_own_mapping(block)) {
    const AddressRange whole = pages_of(block);
    unmapping(whole, call, [&](void*) { return whole; });
  } else {
    shrinking_heap(block, call);
  }
}

INTERPOSE(void*, realloc, void* block, size_t size) {
  const auto call = [&] { return Next<"realloc">::call<void*>(block, size); };
  if (hooks() == nullptr || block == nullptr || !allocator_is_glibc) return call();
  if (!has_own_mapping(block)) return shrinking_heap(block, call);
  const AddressRange whole = pages_of(block);
  const auto lost = [&](void* result) {
    if (result == block) return AddressRange{pages_of(block).end, whole.end};
    return result != nullptr || size == 0 ? whole : AddressRange{};
  };
  return unwatched(whole, [&] { return unmapping(whole, call, lost); });
}

// A page can have only one userfaultfd, and the program's own comes first.
INTERPOSE(int, ioctl, int fd, unsigned long request, void* argument) {
  const auto call = [&] { return Next<"ioctl">::call<int>(fd, request, argument); };
  const int result = call();
  if (result == 0 || errno != EBUSY || static_cast<unsigned>(request) != UFFDIO_REGISTER) return result;
  const uffdio_range& range = static_cast<const uffdio_register*>(argument)->range;
  return unwatched({range.start, range.start + range.len}, call);
}

}  // namespace metaroce::preload
