#include "kernel-abi/entries.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <climits>

#include "kernel-abi/cm/device.hpp"
#include "kernel-abi/discovery.hpp"
#include "kernel-abi/files.hpp"
#include "kernel-abi/netlink.hpp"
#include "kernel-abi/uverbs.hpp"
#include "transport/monitor/report.hpp"

// They are there only in a program that was built with ThreadSanitizer.
extern "C" [[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreWritesBegin(const char* file,
                                                                                    int line);
extern "C" [[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreWritesEnd(const char* file, int line);

namespace metaroce::kernel_abi {
namespace {

// Within its own `write`, ThreadSanitizer sees our allocations but not our locks, and would report races.
struct Unobserved {
  Unobserved() {
    if (AnnotateIgnoreWritesBegin) AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
  }
  Unobserved(const Unobserved&) = delete;
  ~Unobserved() {
    if (AnnotateIgnoreWritesEnd) AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
  }
};

Node node_at(const std::string& path) {
  // A synchronous rdma_cm id opens the device anew, and that node needs no look at the interfaces.
  std::optional<Node> node = find_node({}, path, monitor::ask_totals);
  if (!node || node->kind == Node::Kind::folder)
    node = find_node(current_devices(), path, monitor::ask_totals);
  if (!node) fail(ENOENT);
  return std::move(*node);
}

int stat_path(const char* path, struct stat* status) {
  return as_system_call([&] {
    *status = status_of(path, node_at(path));
    return 0;
  });
}

int open_path(const char* path, int flags) {
  return as_system_call([&] {
    const Node node = node_at(path);
    if ((flags & O_DIRECTORY) && node.kind != Node::Kind::folder) fail(ENOTDIR);
    if (node.kind == Node::Kind::uverbs) return open_device(uverbs_mark, flags).for_program;
    if (node.kind == Node::Kind::rdma_cm) return cm::open_channel(flags);
    return open_in_memory(path, node, flags);
  });
}

ssize_t read_link(const char* path, char* target) {
  return as_system_call([&] {
    const Node node = node_at(path);
    if (node.link.empty()) fail(EINVAL);
    const size_t length = node.link.copy(target, PATH_MAX - 1);
    target[length] = '\0';
    return static_cast<ssize_t>(length);
  });
}

// A plain read gives what a kernel's wait would: O_NONBLOCK, signals with SA_RESTART, and cancellation.
bool sleep_on_channel(int fd) {
  struct Sleeper {
    int fd;
    ~Sleeper() {
      const int error = errno;
      as_system_call([this] {
        cm::wake_up(fd);
        return 0;
      });
      errno = error;
    }
  } const sleeper{fd};
  char byte = 0;
  return read(fd, &byte, 1) >= 0;
}

ssize_t write_command(int fd, mode_t mark, const void* bytes, size_t size) {
  const Unobserved unobserved;
  // A system call keeps its file to the end, even if another thread closes the descriptor meanwhile.
  const os::Fd held(mark == rdma_cm_mark ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1);
  if (held) fd = held.get();
  const Bytes command(static_cast<const std::byte*>(bytes), size);
  const auto attempt = [&]() -> int {
    if (!bytes) fail(EFAULT);
    if (mark == rdma_cm_mark) return cm::try_command(fd, command);
    if (mark == netlink_mark) netlink_request(fd, command);
    if (mark == uverbs_mark) uverbs_command(command);
    return true;
  };
  int done = 0;
  while ((done = as_system_call(attempt)) == 0) {
    if (!sleep_on_channel(fd)) return -1;
  }
  return done < 0 ? -1 : static_cast<ssize_t>(size);
}

}  // namespace
}  // namespace metaroce::kernel_abi

extern "C" [[gnu::visibility("default")]] const metaroce::kernel_abi::Entries metaroce_kernel_abi{
    metaroce::kernel_abi::stat_path, metaroce::kernel_abi::open_path, metaroce::kernel_abi::write_command,
    metaroce::kernel_abi::read_link};
