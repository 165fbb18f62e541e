// Every form of stat.
#include "kernel-abi/preload/interpose.hpp"
#include "kernel-abi/preload/route.hpp"

namespace metaroce::preload {
namespace {

using Status = struct stat;

bool is_marked(mode_t mode) {
  return mode == kernel_abi::uverbs_mark || mode == kernel_abi::rdma_cm_mark ||
         mode == kernel_abi::folder_mark;
}

// Shows a descriptor of ours as what it stands for.
int disguise(int fd, Status* status) {
  if (!is_marked(status->st_mode)) return 0;
  if (S_ISFIFO(status->st_mode)) {
    status->st_mode = S_IFCHR | 0666;
  } else if (status->st_nlink == 0) {
    const Path folder(fd, ".");
    if (folder.in_our_folders()) library().stat(folder.text(), status);
  }
  return 0;
}

bool names_descriptor(const char* path, int flags) { return (flags & AT_EMPTY_PATH) && (!path || !*path); }

template <Name name>
int of_descriptor(int fd, Status* status) {
  return Next<name>::template call<int>(fd, status) == 0 ? disguise(fd, status) : -1;
}

template <Name name>
int of_path(const char* path, Status* status) {
  return route(
      path, [&](const char* each) { return Next<name>::template call<int>(each, status); },
      [&](const char* ours) { return library().stat(ours, status); });
}

template <Name name>
int of_either(int folder, const char* path, Status* status, int flags) {
  const int result = route(
      folder, path,
      [&](int at, const char* each) { return Next<name>::template call<int>(at, each, status, flags); },
      [&](const char* ours) { return library().stat(ours, status); });
  return result == 0 && names_descriptor(path, flags) ? disguise(folder, status) : result;
}

int extend(const Status& status, struct statx* extended) {
  *extended = {.stx_mask = STATX_BASIC_STATS,
               .stx_blksize = static_cast<uint32_t>(status.st_blksize),
               .stx_nlink = static_cast<uint32_t>(status.st_nlink),
               .stx_mode = static_cast<uint16_t>(status.st_mode),
               .stx_ino = status.st_ino,
               .stx_size = static_cast<uint64_t>(status.st_size)};
  return 0;
}

}  // namespace

INTERPOSE(int, fstat, int fd, Status* status) { return of_descriptor<"fstat">(fd, status); }
INTERPOSE(int, fstat64, int fd, Status* status) { return of_descriptor<"fstat64">(fd, status); }
INTERPOSE(int, stat, const char* path, Status* status) { return of_path<"stat">(path, status); }
INTERPOSE(int, stat64, const char* path, Status* status) { return of_path<"stat64">(path, status); }
INTERPOSE(int, lstat, const char* path, Status* status) { return of_path<"lstat">(path, status); }
INTERPOSE(int, lstat64, const char* path, Status* status) { return of_path<"lstat64">(path, status); }
INTERPOSE(int, fstatat, int at, const char* path, Status* status, int flags) {
  return of_either<"fstatat">(at, path, status, flags);
}
INTERPOSE(int, fstatat64, int at, const char* path, Status* status, int flags) {
  return of_either<"fstatat64">(at, path, status, flags);
}

// What a program built for a glibc before 2.33 calls. On 64 bits the version tells nothing.
INTERPOSE(int, __fxstat, int, int fd, Status* status) { return our_fstat(fd, status); }
INTERPOSE(int, __fxstat64, int, int fd, Status* status) { return our_fstat64(fd, status); }
INTERPOSE(int, __xstat, int, const char* path, Status* status) { return our_stat(path, status); }
INTERPOSE(int, __xstat64, int, const char* path, Status* status) { return our_stat64(path, status); }
INTERPOSE(int, __lxstat, int, const char* path, Status* status) { return our_lstat(path, status); }
INTERPOSE(int, __lxstat64, int, const char* path, Status* status) { return our_lstat64(path, status); }
INTERPOSE(int, __fxstatat, int, int at, const char* path, Status* status, int flags) {
  return our_fstatat(at, path, status, flags);
}
INTERPOSE(int, __fxstatat64, int, int at, const char* path, Status* status, int flags) {
  return our_fstatat64(at, path, status, flags);
}

INTERPOSE(int, statx, int folder, const char* path, int flags, unsigned mask, struct statx* extended) {
  Status status{};
  const int result = route(
      folder, path,
      [&](int at, const char* each) { return Next<"statx">::call<int>(at, each, flags, mask, extended); },
      [&](const char* ours) { return library().stat(ours, &status) == 0 ? extend(status, extended) : -1; });
  if (result != 0 || !is_marked(extended->stx_mode) || !names_descriptor(path, flags)) return result;
  return our_fstat(folder, &status) == 0 ? extend(status, extended) : -1;
}

}  // namespace metaroce::preload
