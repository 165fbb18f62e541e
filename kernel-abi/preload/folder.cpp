// Directory streams, and the libc functions that would read them behind our back.
#include <dirent.h>
#include <glob.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "kernel-abi/preload/interpose.hpp"
#include "kernel-abi/preload/route.hpp"

namespace metaroce::preload {
namespace {

// What a DIR* of ours points to. libc's starts with a descriptor, which is never negative.
struct Stream {
  static constexpr int32_t our_tag = -0x4d524345;
  int32_t tag = our_tag;
  int fd = -1;
  long position = 0;
  dirent entry{};
};

Stream* ours(DIR* folder) {
  int32_t tag = 0;
  if (folder) std::memcpy(&tag, folder, sizeof tag);
  return tag == Stream::our_tag ? reinterpret_cast<Stream*>(folder) : nullptr;
}

DIR* adopt(int fd) {
  auto* const stream = static_cast<Stream*>(std::malloc(sizeof(Stream)));
  if (stream) *stream = {.fd = fd};
  return reinterpret_cast<DIR*>(stream);
}

DIR* open_ours(const char* path) {
  const int fd = library().open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (fd < 0) return nullptr;
  DIR* const folder = adopt(fd);
  if (!folder) close(fd);
  return folder;
}

dirent* advance(Stream* stream, dirent* entry) {
  const off_t offset = kernel_abi::path_limit + stream->position * sizeof *entry;
  if (pread(stream->fd, &stream->entry, sizeof *entry, offset) != sizeof *entry) return nullptr;
  ++stream->position;
  // A caller's own entry has room for the name, but perhaps not for the padding after it.
  return static_cast<dirent*>(std::memmove(entry, &stream->entry, offsetof(dirent, d_name) + NAME_MAX + 1));
}

template <Name name>
dirent* read_entry(DIR* folder) {
  Stream* const stream = ours(folder);
  return stream ? advance(stream, &stream->entry) : Next<name>::template call<dirent*>(folder);
}

template <Name name>
int read_entry(DIR* folder, dirent* entry, dirent** result) {
  if (!ours(folder)) return Next<name>::template call<int>(folder, entry, result);
  *result = advance(ours(folder), entry);
  return 0;
}

}  // namespace

INTERPOSE(int, closedir, DIR* folder) {
  if (!ours(folder)) return Next<"closedir">::call<int>(folder);
  const int fd = ours(folder)->fd;
  std::free(folder);
  return close(fd);
}

INTERPOSE(DIR*, opendir, const char* path) {
  return route(path, Next<"opendir">::call<DIR*, const char*>, open_ours, our_closedir);
}

INTERPOSE(DIR*, fdopendir, int fd) {
  DIR* const folder = Next<"fdopendir">::call<DIR*>(fd);
  return !folder && errno == ENOTDIR && real_mode(fd) == kernel_abi::folder_mark ? adopt(fd) : folder;
}

INTERPOSE(dirent*, readdir, DIR* folder) { return read_entry<"readdir">(folder); }
INTERPOSE(dirent*, readdir64, DIR* folder) { return read_entry<"readdir64">(folder); }
INTERPOSE(int, readdir_r, DIR* folder, dirent* entry, dirent** result) {
  return read_entry<"readdir_r">(folder, entry, result);
}
INTERPOSE(int, readdir64_r, DIR* folder, dirent* entry, dirent** result) {
  return read_entry<"readdir64_r">(folder, entry, result);
}

INTERPOSE(int, dirfd, DIR* folder) {
  return ours(folder) ? ours(folder)->fd : Next<"dirfd">::call<int>(folder);
}

INTERPOSE(long, telldir, DIR* folder) {
  return ours(folder) ? ours(folder)->position : Next<"telldir">::call<long>(folder);
}

INTERPOSE(void, seekdir, DIR* folder, long position) {
  if (!ours(folder)) return Next<"seekdir">::call<void>(folder, position);
  ours(folder)->position = position;
}

INTERPOSE(void, rewinddir, DIR* folder) {
  if (!ours(folder)) return Next<"rewinddir">::call<void>(folder);
  ours(folder)->position = 0;
}

namespace {

using Filter = int (*)(const dirent*);
using Order = int (*)(const void*, const void*);

bool may_be_ours(const char* path) {
  return Path::worth_resolving(AT_FDCWD, path, 0) || starts_in_our_folder(AT_FDCWD, path);
}

// Appends a copy of `entry`, or frees the whole list.
bool append(dirent**& list, int count, const dirent& entry) {
  auto* const copy = static_cast<dirent*>(std::malloc(sizeof entry));
  void* const longer = copy ? reallocarray(static_cast<void*>(list), count + 1, sizeof(dirent*)) : nullptr;
  if (!longer) {
    std::free(copy);
    while (count > 0) std::free(list[--count]);
    std::free(static_cast<void*>(list));
    return false;
  }
  *copy = entry;
  list = static_cast<dirent**>(longer);
  list[count] = copy;
  return true;
}

template <Name name>
int scan(const char* path, dirent*** result, Filter filter, Order order) {
  DIR* const folder = may_be_ours(path) ? our_opendir(path) : nullptr;
  if (!ours(folder)) {
    if (folder) our_closedir(folder);
    return Next<name>::template call<int>(path, result, filter, order);
  }
  dirent** list = nullptr;
  int count = 0;
  while (const dirent* entry = count < 0 ? nullptr : our_readdir(folder)) {
    if (!filter || filter(entry)) count = append(list, count, *entry) ? count + 1 : -1;
  }
  our_closedir(folder);
  if (count > 0 && order) std::qsort(static_cast<void*>(list), count, sizeof(dirent*), order);
  if (count >= 0) *result = list;
  return count;
}

template <Name name>
int expand(const char* pattern, int flags, int (*on_error)(const char*, int), glob_t* result) {
  if (!(flags & GLOB_ALTDIRFUNC) && result && may_be_ours(pattern)) {
    flags |= GLOB_ALTDIRFUNC;
    result->gl_opendir = [](const char* path) -> void* { return our_opendir(path); };
    result->gl_readdir = [](void* folder) { return our_readdir(static_cast<DIR*>(folder)); };
    result->gl_closedir = [](void* folder) { our_closedir(static_cast<DIR*>(folder)); };
    result->gl_stat = stat;
    result->gl_lstat = lstat;
  }
  return Next<name, "GLIBC_2.27">::template call<int>(pattern, flags, on_error, result);
}

}  // namespace

INTERPOSE(int, scandir, const char* path, dirent*** result, Filter filter, Order order) {
  return scan<"scandir">(path, result, filter, order);
}
INTERPOSE(int, scandir64, const char* path, dirent*** result, Filter filter, Order order) {
  return scan<"scandir64">(path, result, filter, order);
}
INTERPOSE(int, glob, const char* pattern, int flags, int (*on_error)(const char*, int), glob_t* result) {
  return expand<"glob">(pattern, flags, on_error, result);
}
INTERPOSE(int, glob64, const char* pattern, int flags, int (*on_error)(const char*, int), glob_t* result) {
  return expand<"glob64">(pattern, flags, on_error, result);
}

}  // namespace metaroce::preload
