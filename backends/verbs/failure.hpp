// Control calls fail by throwing, and shim.cpp turns that into an errno value.
#pragma once

#include <cerrno>
#include <memory>
#include <string>

namespace metaroce::verbs {

struct Failure {
  int error;
  std::string message;  // For the few entries that can pass one on.
};

// A few verbs return -1 and set errno.
inline void check(int error) {
  if (error != 0) throw Failure{error > 0 ? error : errno};
}

template <class Object>
using Owned = std::unique_ptr<Object, int (*)(Object*)>;

// Takes what a verb has made, or throws its error.
template <class Object>
Owned<Object> own(Object* made, int (*destroy)(Object*)) {
  if (made == nullptr) throw Failure{errno != 0 ? errno : EIO};
  return {made, destroy};
}

}  // namespace metaroce::verbs
