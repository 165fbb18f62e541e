// Every form of open and fopen.
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <string_view>

#include "kernel-abi/preload/interpose.hpp"
#include "kernel-abi/preload/route.hpp"

namespace metaroce::preload {
namespace {

template <Name name>
int open_at(int folder, const char* path, int flags, mode_t mode) {
  const auto real = [&](int at, const char* each) {
    void* const next = Next<name>::find();
    constexpr bool takes_folder = std::string_view(name.text).find("openat") != std::string_view::npos;
    return takes_folder ? reinterpret_cast<int (*)(int, const char*, int, ...)>(next)(at, each, flags, mode)
                        : reinterpret_cast<int (*)(const char*, int, ...)>(next)(each, flags, mode);
  };
  return route(folder, path, real, [&](const char* ours) { return library().open(ours, flags); }, close);
}

bool has_mode(int flags) { return (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE; }

template <Name name>
FILE* open_stream(const char* path, const char* mode) {
  const auto ours = [&](const char* canonical) -> FILE* {
    const int access = mode[0] == 'r' && !std::strchr(mode, '+') ? O_RDONLY : O_RDWR;
    const int fd = library().open(canonical, access | (std::strchr(mode, 'e') ? O_CLOEXEC : 0));
    if (fd < 0) return nullptr;
    FILE* const stream = fdopen(fd, mode);
    if (!stream) close(fd);
    return stream;
  };
  return route(path, [&](const char* each) { return Next<name>::template call<FILE*>(each, mode); }, ours);
}

}  // namespace

#define WITH_MODE(name, folder)                                   \
  va_list rest;                                                   \
  va_start(rest, flags);                                          \
  const mode_t mode = has_mode(flags) ? va_arg(rest, mode_t) : 0; \
  va_end(rest);                                                   \
  return open_at<name>(folder, path, flags, mode)

INTERPOSE(int, open, const char* path, int flags, ...) { WITH_MODE("open", AT_FDCWD); }
INTERPOSE(int, open64, const char* path, int flags, ...) { WITH_MODE("open64", AT_FDCWD); }
INTERPOSE(int, openat, int at, const char* path, int flags, ...) { WITH_MODE("openat", at); }
INTERPOSE(int, openat64, int at, const char* path, int flags, ...) { WITH_MODE("openat64", at); }

// What _FORTIFY_SOURCE makes of them.
INTERPOSE(int, __open_2, const char* path, int flags) {
  return open_at<"__open_2">(AT_FDCWD, path, flags, 0);
}
INTERPOSE(int, __open64_2, const char* path, int flags) {
  return open_at<"__open64_2">(AT_FDCWD, path, flags, 0);
}
INTERPOSE(int, __openat_2, int at, const char* path, int flags) {
  return open_at<"__openat_2">(at, path, flags, 0);
}
INTERPOSE(int, __openat64_2, int at, const char* path, int flags) {
  return open_at<"__openat64_2">(at, path, flags, 0);
}

INTERPOSE(FILE*, fopen, const char* path, const char* mode) { return open_stream<"fopen">(path, mode); }
INTERPOSE(FILE*, fopen64, const char* path, const char* mode) { return open_stream<"fopen64">(path, mode); }

}  // namespace metaroce::preload
