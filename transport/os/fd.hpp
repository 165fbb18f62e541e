#pragma once

#include <utility>

namespace metaroce::os {

// Owns a file descriptor, which the preload keeps the program from closing. A forked child closes every
// one, so that it neither disturbs its parent nor keeps its share of the port; there, the objects that
// it inherited are empty.
class Fd {
 public:
  Fd() = default;
  // Use `get` afterwards: it is moved away from the numbers that the program may want.
  explicit Fd(int fd);
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)), born_(other.born_) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(fd_, other.fd_);
    std::swap(born_, other.born_);
    return *this;
  }
  ~Fd();

  int get() const { return born_ == generation_ ? fd_ : -1; }
  explicit operator bool() const { return get() >= 0; }

 private:
  static void close_all_in_child();

  static inline unsigned generation_ = 0;  // Forks between the first process and this one.
  int fd_ = -1;
  unsigned born_ = generation_;
};

// Both close on exec. They go round libc, or a preloaded librspreload would make them rsockets, through us.
Fd open_socket(int family, int type, int protocol = 0);
Fd open_epoll();

}  // namespace metaroce::os
