#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <utility>

#include "transport/os/system.hpp"

namespace metaroce::os {

// Owns a mapping of part of a file, which may be closed afterwards.
class SharedMemory {
 public:
  SharedMemory() = default;
  // A file of -1 gives zeros. Throws Error.
  SharedMemory(int file, size_t size, off_t offset = 0)
      : data_(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | (file < 0 ? MAP_ANONYMOUS : 0), file,
                   offset)),
        size_(size) {
    if (data_ == MAP_FAILED) throw system_error("map shared memory");
  }
  SharedMemory(SharedMemory&& other) noexcept { swap(other); }
  SharedMemory& operator=(SharedMemory other) noexcept {
    swap(other);
    return *this;
  }
  ~SharedMemory() {
    if (data_ != nullptr) munmap(data_, size_);
  }

  std::byte* data() const { return static_cast<std::byte*>(data_); }
  template <class T>
  T& as() const {
    return *static_cast<T*>(data_);
  }

 private:
  void swap(SharedMemory& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
  }

  void* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace metaroce::os
