#include "kernel-abi/files.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <functional>

#include "kernel-abi/entries.hpp"
#include "kernel-abi/error.hpp"

namespace metaroce::kernel_abi {
namespace {

using Kind = Node::Kind;

mode_t mode_of(Kind kind) {
  if (kind == Kind::folder) return S_IFDIR | 0555;
  return kind == Kind::file ? S_IFREG | 0444 : S_IFCHR | 0666;
}

ino_t inode_of(const std::string& path) { return std::hash<std::string>{}(path) | 1; }

// By system calls, since libc's functions would lead back here.
void list_kernels(const std::string& path, const auto& add) {
  const os::Fd folder(static_cast<int>(syscall(SYS_openat, AT_FDCWD, path.c_str(), O_DIRECTORY | O_CLOEXEC)));
  alignas(dirent) std::array<char, 4096> records;
  for (ssize_t size = 0; (size = getdents64(folder.get(), records.data(), records.size())) > 0;) {
    for (ssize_t offset = 0; offset < size;) {
      const auto* const record = reinterpret_cast<const dirent*>(&records[offset]);
      add(record->d_name, record->d_type);
      offset += record->d_reclen;
    }
  }
}

std::string folder_image(const std::string& path, const Node& node) {
  std::string image = path;
  image.resize(path_limit);
  std::vector<std::string> names;
  const auto add = [&](const std::string& name, unsigned char type) {
    if (std::ranges::count(names, name) > 0) return;
    names.push_back(name);
    dirent entry{};
    entry.d_ino = inode_of(path + '/' + name);
    entry.d_off = static_cast<off_t>(names.size());
    entry.d_reclen = sizeof entry;
    entry.d_type = type;
    name.copy(entry.d_name, sizeof entry.d_name - 1);
    image.append(reinterpret_cast<const char*>(&entry), sizeof entry);
  };
  add(".", DT_DIR);
  add("..", DT_DIR);
  for (const Node::Child& child : node.children) add(child.name, IFTODT(mode_of(child.kind)));
  list_kernels(path, add);
  return image;
}

}  // namespace

// Its times are always 0: libibverbs takes a device whose time has changed for a new one.
struct stat status_of(const std::string& path, const Node& node) {
  struct stat status{};
  status.st_ino = inode_of(path);
  status.st_mode = mode_of(node.kind);
  status.st_nlink = 1;
  status.st_size = static_cast<off_t>(node.text.size());
  status.st_blksize = 4096;
  return status;
}

int open_in_memory(const std::string& path, const Node& node, int flags) {
  const bool folder = node.kind == Kind::folder;
  if ((flags & O_ACCMODE) != O_RDONLY) fail(folder ? EISDIR : EACCES);
  const std::string image = folder ? folder_image(path, node) : node.text;
  const auto size = static_cast<ssize_t>(image.size());
  const int fd = memfd_create("metaroce", MFD_ALLOW_SEALING | (flags & O_CLOEXEC ? MFD_CLOEXEC : 0));
  if (fd < 0) fail();
  if (pwrite(fd, image.data(), size, 0) != size) abandon(fd);
  if (folder && (fchmod(fd, folder_mark & ALLPERMS) != 0 || lseek(fd, 0, SEEK_END) < 0)) abandon(fd);
  if (fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK) != 0) abandon(fd);
  return fd;
}

DevicePipe open_device(mode_t mark, int flags) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | (flags & O_NONBLOCK)) != 0) fail();
  DevicePipe pipe{ends[0], os::Fd(ends[1])};
  if (!pipe.write_end || fchmod(ends[0], mark & ALLPERMS) != 0) abandon(ends[0]);
  if (!(flags & O_CLOEXEC)) fcntl(ends[0], F_SETFD, 0);
  return pipe;
}

}  // namespace metaroce::kernel_abi
