// A command that a program writes to a device: a header, then a request, which may hold the address
// at which the program awaits the response.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>

#include "kernel-abi/error.hpp"

namespace metaroce::kernel_abi {

using Bytes = std::span<const std::byte>;

// Takes a T from the front of `bytes`. Older programs leave out what lies past `least`.
template <class T>
T take(Bytes& bytes, size_t least = sizeof(T)) {
  if (bytes.size() < least) fail(EINVAL);
  T value{};
  const size_t size = std::min(bytes.size(), sizeof value);
  std::memcpy(&value, bytes.data(), size);
  bytes = bytes.subspan(size);
  return value;
}

// Checked before the command does anything.
template <class T>
class Response {
 public:
  Response(uint64_t address, size_t room, size_t least = sizeof(T)) : address_(address), room_(room) {
    if (room < least) fail(ENOSPC);
    if (!address) fail(EFAULT);
  }

  void give(const T& value) const {
    std::memcpy(reinterpret_cast<void*>(address_), &value, std::min(room_, sizeof value));
  }

 private:
  uint64_t address_;
  size_t room_;
};

}  // namespace metaroce::kernel_abi
