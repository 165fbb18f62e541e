#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

namespace metaroce::wire {

using Bytes = std::span<const std::byte>;

// Returns the end of the copy. GCC 12's std::ranges::copy would move one byte at a time.
inline std::byte* copy(Bytes from, std::byte* to) { return std::copy_n(from.data(), from.size(), to); }

}  // namespace metaroce::wire
