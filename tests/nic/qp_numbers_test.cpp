#include "transport/nic/qp_numbers.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <filesystem>
#include <thread>

#include "tests/link/support.hpp"

namespace metaroce::nic::test {
namespace {

using Clock = std::chrono::steady_clock;
constexpr unsigned slot = 3;

// Holding the port keeps another run of these tests away from its ledger.
struct Port {
  Port() { REQUIRE(link::bind_port(socket.get(), 0)); }
  ~Port() {
    for (const char suffix : {'a', 'b'}) std::filesystem::remove(ledger(suffix));
  }
  uint16_t number() const { return link::bound_port(socket.get()); }
  std::string ledger(char suffix) const {
    struct stat network{};
    stat("/proc/self/ns/net", &network);
    return "/dev/shm/metaroce-qps-" + std::to_string(geteuid()) + '-' + std::to_string(network.st_ino) + '-' +
           std::to_string(number()) + suffix;
  }

  os::Fd socket = link::open_udp_socket();
  mutable std::atomic<uint64_t> last_file = 0;
};

uint32_t await_number(QpNumbers& numbers) {
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(5))) {
    if (const auto number = numbers.find()) return *number;
    REQUIRE(numbers.is_any_at_rest());
  }
}

size_t take_all(QpNumbers& numbers) {
  await_number(numbers);
  size_t taken = 0;
  for (; const auto number = numbers.find(); ++taken) numbers.take(*number);
  return taken;
}

TEST_CASE("A QP number is not given out again within its quarantine") {
  const Port port;
  QpNumbers numbers(port.number(), slot, port.last_file);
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
    QpNumbers numbers(number, 0, port.last_file);
    return take_all(numbers) == (1 << 16) - 2 ? raise(SIGKILL) : 0;
  });
  REQUIRE(victim.wait() == -SIGKILL);
  const auto start = Clock::now();
  QpNumbers numbers(number, 0, port.last_file);
  CHECK(await_number(numbers) >= 2);
  CHECK(Clock::now() - start >= QpNumbers::quarantine);
}

TEST_CASE("Every number rests if the ledger cannot tell what the last owner used") {
  const Port port;
  const auto next_owner = [&](std::atomic<uint64_t>& last_file) {
    return QpNumbers(port.number(), slot, last_file);
  };
  auto first = next_owner(port.last_file);
  first.take(await_number(first));
  REQUIRE(next_owner(port.last_file).find());

  const auto start = Clock::now();
  std::optional<QpNumbers> numbers;
  SECTION("it was deleted, and the port group has ended") {
    std::filesystem::remove(port.ledger('a'));
    std::atomic<uint64_t> in_new_group = 0;
    numbers.emplace(next_owner(in_new_group));
  }
  SECTION("the last owner had another /dev/shm") {
    ++port.last_file;
    next_owner(port.last_file);  // It ends at once, and leaves the rest to the next.
    numbers.emplace(next_owner(port.last_file));
  }
  SECTION("no file can be written") {
    rlimit before{};
    REQUIRE(getrlimit(RLIMIT_FSIZE, &before) == 0);
    const rlimit none{0, before.rlim_max};
    setrlimit(RLIMIT_FSIZE, &none);
    numbers.emplace(next_owner(port.last_file));
    setrlimit(RLIMIT_FSIZE, &before);
  }
  await_number(*numbers);
  CHECK(Clock::now() - start >= QpNumbers::quarantine);
}

TEST_CASE("The ledger is kept in no file that another user could have prepared, or could read") {
  namespace fs = std::filesystem;
  const Port port;
  close(creat(port.ledger('a').c_str(), 0600));
  SECTION("one open to others") { fs::permissions(port.ledger('a'), fs::perms::all); }
  SECTION("a link") {
    fs::remove(port.ledger('a'));
    fs::create_symlink("/dev/null", port.ledger('a'));
  }
  const QpNumbers numbers(port.number(), 0, port.last_file);
  CHECK((fs::is_symlink(port.ledger('a')) || fs::is_empty(port.ledger('a'))));
  CHECK(!fs::is_empty(port.ledger('b')));
  CHECK(fs::status(port.ledger('b')).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
}

}  // namespace
}  // namespace metaroce::nic::test
