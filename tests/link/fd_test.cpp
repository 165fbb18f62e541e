#include "transport/os/fd.hpp"

#include <fcntl.h>

#include "tests/link/support.hpp"

namespace metaroce::link::test {
namespace {

int open_null() { return open("/dev/null", O_RDONLY | O_CLOEXEC); }
bool is_open(int fd) { return fcntl(fd, F_GETFD) >= 0; }

TEST_CASE("A forked child closes our descriptors, and no others") {
  os::Fd ours(open_null());
  const int number = ours.get();
  const int once_ours = os::Fd(open_null()).get();
  const int theirs = dup3(number, once_ours, O_CLOEXEC);
  REQUIRE(theirs == once_ours);

  Child child([&] {
    if (is_open(number) || ours || !is_open(theirs)) return 1;
    dup2(theirs, number);
    ours = {};
    return is_open(number) ? 0 : 2;
  });
  CHECK(child.wait() == 0);
  CHECK(is_open(number));
  close(theirs);
}

TEST_CASE("A descriptor does not take the place of a closed standard stream") {
  Child child([] {
    close(STDIN_FILENO);
    const os::Fd fd(open_null());
    return fd.get() > STDERR_FILENO && !is_open(STDIN_FILENO) ? 0 : 1;
  });
  CHECK(child.wait() == 0);
}

TEST_CASE("No descriptor of a group or a link outlasts exec") {
  const auto inheritable = [] {
    return std::ranges::count_if(open_descriptors(), [](int fd) { return fcntl(fd, F_GETFD) == 0; });
  };
  const auto before = inheritable();
  Loop loop;
  send(*loop.link, loop.route, {packet(0)});
  CHECK(inheritable() == before);
}

}  // namespace
}  // namespace metaroce::link::test
