// Lets a shell enter our folders, as `ibstatus` does. The process really goes to a stand-in, where the calls
// that we do not serve can change nothing.
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "kernel-abi/preload/interpose.hpp"
#include "kernel-abi/preload/route.hpp"

namespace metaroce::preload {
namespace {

constexpr char stand_in[] = "/sys/class";

// It counts only while the process is in the stand-in.
constinit char entered[kernel_abi::path_limit]{};

// A canonical path always fits.
void remember(const char* path) { std::memcpy(entered, path, std::strlen(path) + 1); }

int enter(const char* path) {
  struct stat status{};
  if (library().stat(path, &status) != 0) return -1;
  if (!S_ISDIR(status.st_mode)) {
    errno = ENOTDIR;
    return -1;
  }
  if (Next<"chdir">::call<int>(static_cast<const char*>(stand_in)) != 0) return -1;
  remember(path);
  return 0;
}

int enter_the_kernels(const char* path) {
  const int result = Next<"chdir">::call<int>(path);
  if (result == 0 && working_folder()) remember("");
  return result;
}

// A shell tells the programs that it starts where they are.
[[gnu::constructor]] void inherit() {
  const char* const told = std::getenv("PWD");
  if (!Path::worth_resolving(AT_FDCWD, told, 0)) return;
  if (const Path path(AT_FDCWD, told); path.in_our_folders()) remember(path.text());
}

}  // namespace

const char* working_folder() {
  if (!entered[0]) return nullptr;
  const int error = errno;
  char real[sizeof stand_in] = "";
  syscall(SYS_getcwd, real, sizeof real);
  errno = error;
  return std::strcmp(real, stand_in) == 0 ? entered : nullptr;
}

INTERPOSE(int, chdir, const char* path) {
  return route(path, enter_the_kernels, enter, [](int) {});
}

INTERPOSE(char*, getcwd, char* room, size_t size) {
  const char* const ours = working_folder();
  if (!ours) return Next<"getcwd">::call<char*>(room, size);
  const size_t needed = std::strlen(ours) + 1;
  if ((room || size != 0) && size < needed) {
    errno = ERANGE;
    return nullptr;
  }
  void* const result = room ? room : std::malloc(std::max(size, needed));
  return result ? static_cast<char*>(std::memcpy(result, ours, needed)) : nullptr;
}

}  // namespace metaroce::preload
