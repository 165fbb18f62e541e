#include "kernel-abi/preload/route.hpp"

#include <unistd.h>

#include <climits>
#include <cstdio>
#include <cstring>

#include "kernel-abi/preload/interpose.hpp"

namespace metaroce::preload {
namespace {

using kernel_abi::Entries;

template <class Result, class... Arguments>
Result absent(Arguments...) {
  errno = ENOENT;
  return -1;
}

const Entries* load() {
  static constexpr Entries none{absent, absent, absent, absent};
  char file[PATH_MAX] = "";
  Dl_info self{};
  if (dladdr(&none, &self)) {
    const char* const slash = std::strrchr(self.dli_fname, '/');
    const int folder = slash ? static_cast<int>(slash + 1 - self.dli_fname) : 0;
    std::snprintf(file, sizeof file, "%.*slibmetaroce-kernel-abi.so", folder, self.dli_fname);
  }
  void* const handle = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  if (const void* entries = handle ? dlsym(handle, "metaroce_kernel_abi") : nullptr) {
    return static_cast<const Entries*>(entries);
  }
  // The program is about to find no device, and nothing else could tell it why.
  dprintf(STDERR_FILENO, "metaroce: %s; rebuild or reinstall metaroce\n", dlerror());
  return &none;
}

bool is_under(const char* path, const char* folder) {
  const size_t length = std::strlen(folder);
  return std::strncmp(path, folder, length) == 0 && (!path[length] || path[length] == '/');
}

}  // namespace

const Entries& library() {
  static constinit std::atomic<const Entries*> loaded{nullptr};
  if (!loaded) loaded = load();
  return *loaded;
}

mode_t real_mode(int fd) {
  const int error = errno;
  struct stat status{};
  Next<"fstat">::call<int>(fd, &status);
  errno = error;
  return status.st_mode;
}

bool Path::worth_resolving(int folder, const char* path, int error) {
  // After any other error, `path` may not be readable.
  if (error && error != ENOENT && error != ENOTDIR && error != EACCES && error != EPERM) return false;
  if (!path) return false;
  if (path[0] != '/') return error == ENOTDIR && folder != AT_FDCWD;
  while (path[1] == '/') ++path;
  return (is_under(path, "/sys") || is_under(path, "/dev")) && std::strstr(path, "/infiniband");
}

Path::Path(int folder, const char* path) {
  if (path[0] != '/' && folder == AT_FDCWD) {
    const char* const working = working_folder();
    if (!working) return;
    std::memcpy(text_, working, sizeof text_ - 1);
  } else if (path[0] != '/') {
    if (real_mode(folder) != kernel_abi::folder_mark || pread(folder, text_, sizeof text_ - 1, 0) < 0) return;
  }
  size_t length = std::strlen(text_);
  while (*(path += std::strspn(path, "/"))) {
    const size_t size = std::strcspn(path, "/");
    if (size == 2 && path[0] == '.' && path[1] == '.') {
      const void* const slash = memrchr(text_, '/', length);
      length = slash ? static_cast<const char*>(slash) - text_ : 0;
    } else if (length + size + 2 > sizeof text_) {
      length = 0;
      break;
    } else if (size != 1 || path[0] != '.') {
      text_[length++] = '/';
      std::memcpy(text_ + length, path, size);
      length += size;
    }
    path += size;
  }
  text_[length] = '\0';
}

bool Path::in_our_folders() const {
  return is_under(text_, kernel_abi::device_class) || is_under(text_, kernel_abi::verbs_class) ||
         is_under(text_, kernel_abi::device_nodes);
}

}  // namespace metaroce::preload
