// Calls that only ask about a path. Our tree has no extended attributes. Its one link, a device's `device`,
// shows as a folder too.
#include <unistd.h>

#include <climits>
#include <cstring>

#include "kernel-abi/preload/interpose.hpp"
#include "kernel-abi/preload/route.hpp"

namespace metaroce::preload {
namespace {

// 0 if `path` is ours and open to everybody in the way that `how` asks.
int permit(const char* path, int how) {
  struct stat status{};
  if (library().stat(path, &status) != 0) return -1;
  if ((status.st_mode & how) == static_cast<mode_t>(how)) return 0;
  errno = EACCES;
  return -1;
}

template <Name name>
int check_access(const char* path, int how) {
  return route(
      path, [&](const char* each) { return Next<name>::template call<int>(each, how); },
      [&](const char* ours) { return permit(ours, how); });
}

template <Name name, class... Rest>
ssize_t read_attributes(const char* path, Rest... rest) {
  return route(
      path, [&](const char* each) { return Next<name>::template call<ssize_t>(each, rest...); },
      [](const char* ours) -> ssize_t {
        if (permit(ours, F_OK) == 0) errno = ENOTSUP;
        return -1;
      });
}

ssize_t read_our_link(const char* path, char* target, size_t size) {
  char whole[PATH_MAX];
  const ssize_t length = std::min<ssize_t>(library().read_link(path, whole), std::min(size, sizeof whole));
  if (length > 0) std::memcpy(target, whole, length);
  return length;
}

template <Name name, class... Rest>
ssize_t read_link(const char* path, char* target, size_t size, Rest... rest) {
  return route(
      path, [&](const char* each) { return Next<name>::template call<ssize_t>(each, target, size, rest...); },
      [&](const char* ours) { return read_our_link(ours, target, size); });
}

template <Name name, Name version = "", class... Rest>
char* resolve(const char* path, char* resolved, Rest... rest) {
  return route(
      path,
      [&](const char* each) { return Next<name, version>::template call<char*>(each, resolved, rest...); },
      [&](const char* ours) -> char* {
        if (permit(ours, F_OK) != 0) return nullptr;
        // NCCL would take virtual interfaces with like names for ports of one NIC.
        char target[PATH_MAX];
        if (library().read_link(ours, target) > 0 && std::strstr(target, "/devices/pci")) ours = target;
        return resolved ? static_cast<char*>(std::memcpy(resolved, ours, std::strlen(ours) + 1))
                        : strdup(ours);
      });
}

}  // namespace

INTERPOSE(int, access, const char* path, int how) { return check_access<"access">(path, how); }
INTERPOSE(int, eaccess, const char* path, int how) { return check_access<"eaccess">(path, how); }
INTERPOSE(int, euidaccess, const char* path, int how) { return check_access<"euidaccess">(path, how); }
INTERPOSE(int, faccessat, int folder, const char* path, int how, int flags) {
  return route(
      folder, path,
      [&](int at, const char* each) { return Next<"faccessat">::call<int>(at, each, how, flags); },
      [&](const char* ours) { return permit(ours, how); });
}

INTERPOSE(char*, realpath, const char* path, char* resolved) {
  return resolve<"realpath", "GLIBC_2.3">(path, resolved);
}
INTERPOSE(char*, __realpath_chk, const char* path, char* resolved, size_t size) {
  return resolve<"__realpath_chk">(path, resolved, size);
}
INTERPOSE(char*, canonicalize_file_name, const char* path) { return our_realpath(path, nullptr); }

INTERPOSE(ssize_t, readlink, const char* path, char* target, size_t size) {
  return read_link<"readlink">(path, target, size);
}
INTERPOSE(ssize_t, __readlink_chk, const char* path, char* target, size_t size, size_t room) {
  return read_link<"__readlink_chk">(path, target, size, room);
}
INTERPOSE(ssize_t, readlinkat, int folder, const char* path, char* target, size_t size) {
  return route(
      folder, path,
      [&](int at, const char* each) { return Next<"readlinkat">::call<ssize_t>(at, each, target, size); },
      [&](const char* ours) { return read_our_link(ours, target, size); });
}

INTERPOSE(ssize_t, getxattr, const char* path, const char* key, void* value, size_t size) {
  return read_attributes<"getxattr">(path, key, value, size);
}
INTERPOSE(ssize_t, lgetxattr, const char* path, const char* key, void* value, size_t size) {
  return read_attributes<"lgetxattr">(path, key, value, size);
}
INTERPOSE(ssize_t, listxattr, const char* path, char* keys, size_t size) {
  return read_attributes<"listxattr">(path, keys, size);
}
INTERPOSE(ssize_t, llistxattr, const char* path, char* keys, size_t size) {
  return read_attributes<"llistxattr">(path, keys, size);
}

}  // namespace metaroce::preload
