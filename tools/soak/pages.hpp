#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <span>

#include "tools/lab/checked.hpp"

namespace metaroce::soak {

// Maps blank pages, in place of those at `address` if it is given.
inline uint8_t* map_pages(size_t size, void* address = nullptr) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address != nullptr ? MAP_FIXED : 0);
  void* const pages = mmap(address, size, PROT_READ | PROT_WRITE, flags, -1, 0);
  return static_cast<uint8_t*>(lab::checked(pages == MAP_FAILED ? nullptr : pages, "mmap"));
}

struct Pages : std::span<uint8_t> {
  explicit Pages(size_t size) : span(map_pages(size), size) {}
  Pages(const Pages&) = delete;
  ~Pages() { munmap(data(), size()); }
};

}  // namespace metaroce::soak
