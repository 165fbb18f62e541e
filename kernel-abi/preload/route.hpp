// Which calls are ours. The real function always goes first, so a call that has nothing to do with RDMA
// costs a few comparisons, and meets no lock, allocation or further system call.
#pragma once

#include <fcntl.h>

#include <cerrno>
#include <type_traits>

#include "kernel-abi/entries.hpp"

namespace metaroce::preload {

// Loads the library at its first use. Without it, nothing is ours.
const kernel_abi::Entries& library();

// The mode of the file that `fd` really is, or 0. It keeps errno.
mode_t real_mode(int fd);

// The working folder if it is one of ours, or else null. It keeps errno.
const char* working_folder();

// An absolute path without ".", ".." or spare slashes.
class Path {
 public:
  // Whether it may be ours: a quick test of the text, and of the errno that the real call gave.
  static bool worth_resolving(int folder, const char* path, int error);

  // Empty if it is too long, or `path` is relative and `folder` is not ours.
  Path(int folder, const char* path);

  const char* text() const { return text_; }
  bool empty() const { return !text_[0]; }
  bool in_our_folders() const;

 private:
  char text_[kernel_abi::path_limit]{};
};

template <class Result>
bool failed(Result result) {
  if constexpr (std::is_pointer_v<Result>) {
    return !result;
  } else {
    return result < 0;
  }
}

inline bool starts_in_our_folder(int folder, const char* path) {
  return folder == AT_FDCWD && working_folder() && path && path[0] != '/' && path[0];
}

template <class Real, class Ours, class Undo>
auto route_as_given(int folder, const char* path, Real real, Ours ours, Undo undo) {
  constexpr bool replaces = !std::is_null_pointer_v<Undo>;
  const int error_before = errno;
  const auto result = real(folder, path);
  const int error = failed(result) ? errno : 0;
  if ((!error && !replaces) || !Path::worth_resolving(folder, path, error)) return result;

  // Out of line, so that other calls do not pay for its stack.
  return [&]() __attribute__((noinline)) {
    const Path canonical(folder, path);
    if (canonical.in_our_folders()) {
      const auto our_result = ours(canonical.text());
      if (!failed(our_result)) {
        if constexpr (replaces) {
          if (!error) undo(result);
        }
        errno = error_before;
        return our_result;
      }
      if (error && errno != ENOENT) return our_result;
    }
    errno = error ? error : error_before;
    // The kernel's file may lie beyond a folder of ours.
    return error && !canonical.empty() ? real(AT_FDCWD, canonical.text()) : result;
  }();
}

// Makes a call that takes a path: `real(folder, path)`, and if that fails `ours(canonical path)`.
// With `undo`, ours also replaces a real call that succeeded.
template <class Real, class Ours, class Undo = std::nullptr_t>
auto route(int folder, const char* path, Real real, Ours ours, Undo undo = nullptr) {
  if (!starts_in_our_folder(folder, path)) return route_as_given(folder, path, real, ours, undo);
  return [&]() __attribute__((noinline)) {
    return route_as_given(folder, Path(folder, path).text(), real, ours, undo);
  }();
}

// For a call that takes no folder.
template <class Real, class... Rest>
auto route(const char* path, Real real, Rest... rest) {
  return route(AT_FDCWD, path, [&](int, const char* each) { return real(each); }, rest...);
}

}  // namespace metaroce::preload
