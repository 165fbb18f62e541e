// The libc calls that the preload stands in for. It runs on a host whose one device is metaroce_eth0.
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "tests/support/catch.hpp"

using Names = std::vector<std::string>;

namespace {

const std::string device = "/sys/class/infiniband/metaroce_eth0";
const std::string type_file = device + "/ports/1/gid_attrs/types/0";

int error_of(long result) { return result < 0 ? errno : 0; }

std::string contents(int fd) {
  std::string text(100, '\0');
  text.resize(std::max<ssize_t>(read(fd, text.data(), text.size()), 0));
  close(fd);
  return text;
}

template <class Function>
Function* symbol(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

size_t open_descriptors() { return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}); }

// This runs before the constructors of any library, the preload's included.
bool early_calls_worked = false;
__attribute__((no_sanitize("address", "thread", "undefined"))) void call_early() {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  early_calls_worked = true;  // The sanitizer, which stands in for the same calls, has not started.
#else
  const int fd = open("/dev/null", O_WRONLY);
  early_calls_worked = write(fd, "x", 1) == 1 && close(fd) == 0 && access("/", F_OK) == 0;
#endif
}
[[gnu::used, gnu::section(".preinit_array")]] void (*const early)() = call_early;

}  // namespace

TEST_CASE("calls that are not ours pass through") {
  CHECK(early_calls_worked);
  errno = EDOM;
  const int fd = open("made", O_CREAT | O_WRONLY, 0640);
  const int error = errno;
  CHECK(error == EDOM);
  struct stat status{};
  CHECK(fstat(fd, &status) == 0);
  CHECK(status.st_mode == (S_IFREG | 0640));
  CHECK(error_of(openat(fd, "below", O_RDONLY)) == ENOTDIR);
  CHECK(!fdopendir(fd));
  close(fd);
  CHECK(error_of(write(fd, "x", 1)) == EBADF);
  CHECK(error_of(open("/sys/class/infiniband_mad/none", O_RDONLY)) == ENOENT);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
  CHECK(error_of(symbol<int(long, int)>("open")(1, O_RDONLY)) == EFAULT);
  CHECK(error_of(symbol<int(long, void*)>("stat")(0, &status)) == EFAULT);
#endif
}

TEST_CASE("every form of open reads a file") {
  const size_t before = open_descriptors();
  for (const char* name : {"open", "open64", "__open_2", "__open64_2"}) {
    CHECK(contents(symbol<int(const char*, int, ...)>(name)(type_file.c_str(), O_RDONLY)) == "RoCE v2\n");
  }
  const int folder = open(device.c_str(), O_RDONLY | O_DIRECTORY);
  for (const char* name : {"openat", "openat64", "__openat_2", "__openat64_2"}) {
    CHECK(contents(symbol<int(int, const char*, int, ...)>(name)(folder, "ports/../node_type", O_RDONLY)) ==
          "1: CA\n");
  }
  close(folder);
  std::string line;
  std::getline(std::ifstream("//sys/class/./infiniband//metaroce_eth0/ports/1/state"), line);
  CHECK(line == "4: ACTIVE");
  CHECK(open_descriptors() == before);
}

TEST_CASE("the tree refuses what sysfs would") {
  CHECK(error_of(open(type_file.c_str(), O_WRONLY)) == EACCES);
  CHECK(error_of(open(type_file.c_str(), O_DIRECTORY)) == ENOTDIR);
  CHECK(error_of(open((device + "/absent").c_str(), O_RDONLY)) == ENOENT);
  CHECK(error_of(open((device + '/' + std::string(200, 'a') + '/' + std::string(3000, '/')).c_str(),
                      O_RDONLY)) == ENOENT);
  std::string deep = device;
  while (deep.size() < 3000) deep += "/deeper";
  CHECK(error_of(open(deep.c_str(), O_RDONLY)) == ENOENT);
  CHECK(!fopen(type_file.c_str(), "r+"));
  CHECK(error_of(access(type_file.c_str(), R_OK)) == 0);
  CHECK(error_of(faccessat(AT_FDCWD, type_file.c_str(), W_OK, 0)) == EACCES);
  char target[16];
  CHECK(error_of(readlink(device.c_str(), target, sizeof target)) == EINVAL);
}

TEST_CASE("every form of stat sees a character device") {
  const char* const path = "/dev/infiniband/rdma_cm";
  const int fd = open(path, O_RDWR);
  struct stat status{};
  const auto is_device = [&](int result) {
    return result == 0 && std::exchange(status.st_mode, 0) == (S_IFCHR | 0666);
  };
  for (const std::string suffix : {"", "64"}) {
    const auto name = [&](const char* stem) { return stem + suffix; };
    for (const char* stem : {"stat", "lstat"})
      CHECK(is_device(symbol<int(const char*, void*)>(name(stem).c_str())(path, &status)));
    for (const char* stem : {"__xstat", "__lxstat"})
      CHECK(is_device(symbol<int(int, const char*, void*)>(name(stem).c_str())(1, path, &status)));
    CHECK(is_device(symbol<int(int, void*)>(name("fstat").c_str())(fd, &status)));
    CHECK(is_device(symbol<int(int, int, void*)>(name("__fxstat").c_str())(1, fd, &status)));
    CHECK(is_device(
        symbol<int(int, const char*, void*, int)>(name("fstatat").c_str())(fd, "", &status, AT_EMPTY_PATH)));
    CHECK(is_device(symbol<int(int, int, const char*, void*, int)>(name("__fxstatat").c_str())(
        1, AT_FDCWD, path, &status, 0)));
  }
  struct statx extended{};
  CHECK(statx(fd, "", AT_EMPTY_PATH, STATX_MODE, &extended) == 0);
  CHECK(S_ISCHR(extended.stx_mode));
  CHECK(access(path, R_OK | W_OK) == 0);
  close(fd);
}

TEST_CASE("a device refuses commands that make no sense") {
  for (const auto& entry : std::filesystem::directory_iterator("/dev/infiniband")) {
    const int fd = open(entry.path().c_str(), O_RDWR);
    const uint32_t unknown[8] = {999};
    CHECK(error_of(write(fd, unknown, 4)) == EINVAL);
    CHECK(error_of(write(fd, unknown, sizeof unknown)) == EOPNOTSUPP);
    close(fd);
  }
}

TEST_CASE("folders can be listed in every way") {
  const std::string attributes = device + "/ports/1/gid_attrs";
  Names names;
  SECTION("readdir") {
    DIR* const folder = opendir(attributes.c_str());
    REQUIRE(folder);
    CHECK(readdir(folder));
    rewinddir(folder);
    for (int i = 0; i < 2; ++i) CHECK(readdir(folder)->d_name[0] == '.');
    const long place = telldir(folder);
    CHECK(readdir(folder));
    seekdir(folder, place);
    while (const dirent* entry = readdir(folder)) names.insert(names.begin(), entry->d_name);
    CHECK(closedir(folder) == 0);
  }
  SECTION("scandir") {
    dirent** list = nullptr;
    const int count = scandir(
        attributes.c_str(), &list, [](const dirent* each) -> int { return each->d_name[0] != '.'; },
        alphasort);
    for (int i = 0; i < count; ++i) {
      names.emplace_back(list[i]->d_name);
      free(list[i]);
    }
    free(static_cast<void*>(list));
  }
  SECTION("glob") {
    glob_t found{};
    REQUIRE(glob("/sys/class/infiniband/*/ports/?/gid_attrs/*", 0, nullptr, &found) == 0);
    for (size_t i = 0; i < found.gl_pathc; ++i) names.emplace_back(found.gl_pathv[i] + attributes.size() + 1);
    globfree(&found);
  }
  CHECK(names == Names{"ndevs", "types"});
}

TEST_CASE("realpath gives the plain path") {
  char* const resolved = realpath((device + "/ports/../device/").c_str(), nullptr);
  REQUIRE(resolved);
  CHECK(resolved == device + "/device");
  free(resolved);
  CHECK(!realpath((device + "/device/subsystem").c_str(), nullptr));
}
