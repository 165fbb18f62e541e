// All access to the program's memory. Nothing is pinned, so any of it may fault: that gives `false`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "transport/core/host.hpp"

namespace metaroce::engine::guard {

// Handles SIGSEGV and SIGBUS from now on. Faults that are not ours go to the handler that was there, or to
// the one that the program asks the preload for later. A thread that makes an access keeps both unblocked.
void install();
// Whether the range is mapped with that access now.
bool is_mapped(void* address, size_t length, bool writable);

bool copy(std::byte* to, const std::byte* from, size_t size);
bool fill(const core::Blank& blank, const std::byte* from);
bool copy_rising(std::byte* to, const std::byte* from, size_t size);
std::optional<uint64_t> fetch_add(std::byte* target, uint64_t addend);
std::optional<uint64_t> compare_swap(std::byte* target, uint64_t compare, uint64_t swap);

}  // namespace metaroce::engine::guard
