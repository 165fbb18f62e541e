// All access to the program's memory. Nothing is pinned, so any of it may fault: that gives `false`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace metaroce::os::guard {

// Handles SIGSEGV and SIGBUS from now on. Faults that are not ours go to the handler that was there, or to
// the one that the program asks the preload for later. A thread that makes an access keeps both unblocked.
void install();
// Whether the range is mapped with that access now.
bool is_mapped(void* address, size_t length, bool writable);

// Runs any access that holds no resource, since a fault jumps out of it.
bool run(void (*access)(const void*), const void* argument);
template <class Access>
bool run(const Access& access) {
  return run([](const void* each) { (*static_cast<const Access*>(each))(); }, &access);
}

bool copy(std::byte* to, const std::byte* from, size_t size);
bool copy_rising(std::byte* to, const std::byte* from, size_t size);
std::optional<uint64_t> fetch_add(std::byte* target, uint64_t addend);
std::optional<uint64_t> compare_swap(std::byte* target, uint64_t compare, uint64_t swap);

}  // namespace metaroce::os::guard
