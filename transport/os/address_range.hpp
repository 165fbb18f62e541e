#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace metaroce::os {

struct AddressRange {
  // Every page that has one of these bytes.
  static AddressRange pages_of(const void* address, size_t length) {
    const uintptr_t first = reinterpret_cast<uintptr_t>(address), mask = getpagesize() - 1;
    return {first & ~mask, length == 0 ? first & ~mask : (first + length + mask) & ~mask};
  }

  bool empty() const { return start >= end; }
  size_t size() const { return end - start; }
  AddressRange within(const AddressRange& other) const {
    return {std::max(start, other.start), std::min(end, other.end)};
  }

  uintptr_t start = 0;
  uintptr_t end = 0;
};

}  // namespace metaroce::os
