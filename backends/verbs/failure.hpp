// Control calls fail by throwing, and shim.cpp turns that into an errno value.
#pragma once

#include <cerrno>
#include <memory>

#include "transport/os/error.hpp"

namespace metaroce::verbs {

// A few verbs return -1 and set errno.
inline void check(int error) {
  if (error != 0) throw os::Error(error > 0 ? error : errno);
}

template <class Object>
using Owned = std::unique_ptr<Object, int (*)(Object*)>;

// Takes what a verb has made, or throws its error.
template <class Object>
Owned<Object> own(Object* made, int (*destroy)(Object*)) {
  if (made == nullptr) throw os::Error(errno != 0 ? errno : EIO);
  return {made, destroy};
}

}  // namespace metaroce::verbs
