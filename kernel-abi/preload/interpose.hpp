// How to stand in for a libc function, and how to reach the real one.
#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cstddef>

static_assert(sizeof(long) == 8, "functions such as stat64 are taken to be the same as stat");

// Defines the exported function `name`, apart from libc's declaration with its attributes and macros.
#define INTERPOSE(result, name, ...)                                                   \
  extern "C" [[gnu::visibility("default")]] result our_##name(__VA_ARGS__) asm(#name); \
  result our_##name(__VA_ARGS__)

namespace metaroce::preload {

template <size_t Size>
struct Name {
  constexpr Name(const char (&literal)[Size]) { std::copy_n(literal, Size, text); }
  char text[Size]{};
};

// The definition of `name` that ours hides. Before glibc 2.36, dlsym gives the oldest of several
// versions, so a function that has several names the one it needs.
template <Name name, Name version = "">
class Next {
 public:
  template <class Result, class... Arguments>
  static Result call(Arguments... arguments) {
    return reinterpret_cast<Result (*)(Arguments...)>(find())(arguments...);
  }

  static void* find() {
    static_cast<void>(&found_at_start);
    void* found = address.load(std::memory_order_relaxed);
    if (found) return found;
    if (version.text[0]) found = dlvsym(RTLD_NEXT, name.text, version.text);
    if (!found) found = dlsym(RTLD_NEXT, name.text);
    address.store(found, std::memory_order_relaxed);
    return found;
  }

 private:
  static inline constinit std::atomic<void*> address{nullptr};
  // dlsym is unsafe in a signal handler, so only a call that comes before our constructors needs it.
  static inline void* const found_at_start = find();
};

}  // namespace metaroce::preload
