#include "transport/nic/qp_numbers.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>
#include <thread>

#include "tests/link/support.hpp"

namespace metaroce::nic::test {
namespace {

using Clock = std::chrono::steady_clock;
constexpr unsigned slot = 3;

// Holding the port keeps another run of these tests away from its books.
struct Port {
  Port() { REQUIRE(link::bind_port(socket.get(), 0)); }
  ~Port() {
    for (const char suffix : {'a', 'b'}) std::filesystem::remove(books(suffix));
  }
  uint16_t number() const { return link::bound_port(socket.get()); }
  std::string books(char suffix) const {
    struct stat network{};
    stat("/proc/self/ns/net", &network);
    return "/dev/shm/metaroce-qps-" + std::to_string(geteuid()) + '-' + std::to_string(network.st_ino) + '-' +
           std::to_string(number()) + suffix;
  }

  os::Fd socket = link::open_udp_socket();
};

size_t take_all(QpNumbers& numbers) {
  size_t taken = 0;
  for (; const auto number = numbers.find(); ++taken) numbers.take(*number);
  return taken;
}

uint32_t await_number(QpNumbers& numbers) {
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(5))) {
    if (const auto number = numbers.find()) return *number;
    REQUIRE(numbers.is_any_at_rest());
  }
}

TEST_CASE("A QP number is not given out again within its quarantine") {
  const Port port;
  QpNumbers numbers(port.number(), slot);
  CHECK(take_all(numbers) == 1 << 16);
  CHECK(!numbers.is_any_at_rest());
  const auto start = Clock::now();
  numbers.give_back(slot << 16 | 77);
  CHECK(await_number(numbers) == (slot << 16 | 77));
  CHECK(Clock::now() - start >= QpNumbers::quarantine);
}

TEST_CASE("The quarantine outlasts a process that is killed with every number in use") {
  const Port port;
  const uint16_t number = port.number();
  link::test::Child victim([&] {
    QpNumbers numbers(number, 0);
    return take_all(numbers) == (1 << 16) - 2 ? raise(SIGKILL) : 0;
  });
  REQUIRE(victim.wait() == -SIGKILL);
  const auto start = Clock::now();
  QpNumbers numbers(number, 0);
  CHECK(await_number(numbers) >= 2);
  CHECK(Clock::now() - start >= QpNumbers::quarantine);
}

TEST_CASE("The books are kept in no file that another user could have prepared, or could read") {
  namespace fs = std::filesystem;
  const Port port;
  close(creat(port.books('a').c_str(), 0600));
  SECTION("one open to others") { fs::permissions(port.books('a'), fs::perms::all); }
  SECTION("a link") {
    fs::remove(port.books('a'));
    fs::create_symlink("/dev/null", port.books('a'));
  }
  const QpNumbers numbers(port.number(), 0);
  CHECK((fs::is_symlink(port.books('a')) || fs::is_empty(port.books('a'))));
  CHECK(!fs::is_empty(port.books('b')));
  CHECK(fs::status(port.books('b')).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
}

}  // namespace
}  // namespace metaroce::nic::test
