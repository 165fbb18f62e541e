#pragma once

#include <cstddef>
#include <span>

namespace metaroce::wire {

using Bytes = std::span<const std::byte>;

}  // namespace metaroce::wire
