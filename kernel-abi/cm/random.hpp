#pragma once

#include <sys/random.h>

#include <cstdint>

#include "kernel-abi/error.hpp"

namespace metaroce::cm {

inline uint64_t random_number() {
  uint64_t number = 0;
  if (getrandom(&number, sizeof number, 0) != sizeof number) kernel_abi::fail();
  return number;
}

}  // namespace metaroce::cm
