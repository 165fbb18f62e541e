#pragma once

#include <sys/stat.h>

#include <utility>

namespace metaroce::provider {

// Names an open file. The program may close every descriptor, and the number then comes to mean a file of
// its own, which we must neither write to nor close.
class OpenFile {
 public:
  explicit OpenFile(int fd) : fd_(fd), file_(file_of(fd)) {}

  // -1 once the number has lost its meaning.
  int get() const { return file_of(fd_) == file_ ? fd_ : -1; }

 private:
  using File = std::pair<dev_t, ino_t>;

  static File file_of(int fd) {
    struct stat status{};
    fstat(fd, &status);
    return {status.st_dev, status.st_ino};
  }

  int fd_;
  File file_;
};

}  // namespace metaroce::provider
