// The boundary between the preload, which is in every program, and the library that it loads when a
// program first asks for one of our files.
#pragma once

#include <sys/stat.h>
#include <sys/types.h>

#include <cstddef>

namespace metaroce::kernel_abi {

// The folders that we serve. Whatever the kernel has in them shows through.
constexpr char device_class[] = "/sys/class/infiniband";
constexpr char verbs_class[] = "/sys/class/infiniband_verbs";
constexpr char device_nodes[] = "/dev/infiniband";

// No path of ours is longer.
constexpr size_t path_limit = 512;

// A descriptor of ours is known by its mode. So the preload keeps no table, and need not follow
// `dup`, `close` or `fork`.
//
// A device is the read end of a pipe, on which the real `write` fails.
constexpr mode_t uverbs_mark = S_IFIFO | S_ISVTX | 0600;
constexpr mode_t rdma_cm_mark = S_IFIFO | S_ISVTX | 0660;
// An RDMA netlink socket is one of a family in which the kernel refuses every request.
constexpr mode_t netlink_mark = S_IFSOCK | S_ISVTX | 0600;
// A folder is a memory file: its path in `path_limit` bytes, then a whole `dirent` for each entry.
constexpr mode_t folder_mark = S_IFREG | S_ISVTX | 0404;

// Each takes a canonical path, and fails as libc does. ENOENT leaves the path to the kernel.
struct Entries {
  int (*stat)(const char* path, struct stat* status);
  int (*open)(const char* path, int flags);
  ssize_t (*write)(int fd, mode_t mark, const void* bytes, size_t size);
  // `target` has room for PATH_MAX bytes, and gets a final zero.
  ssize_t (*read_link)(const char* path, char* target);
};

}  // namespace metaroce::kernel_abi

extern "C" const metaroce::kernel_abi::Entries metaroce_kernel_abi;
