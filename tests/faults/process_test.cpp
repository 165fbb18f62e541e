// Other processes of the host die, stop, exec and exit with traffic in flight; a program closes everything.
#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <csignal>
#include <filesystem>
#include <iterator>
#include <list>
#include <random>
#include <set>
#include <sstream>
#include <thread>

#include "tests/faults/support.hpp"
#include "transport/link/udp/port_group.hpp"

namespace metaroce::test {
namespace {

// A run of peer.cpp, and our end of its connection.
class Peer {
 public:
  explicit Peer(const Device& device, const Shape& shape = {}, int more_qps = 0)
      : near(device, shape), inbox(device.pd, 1 << 16), outbox(device.pd, 1 << 18) {
    outbox.fill();
    start({near.qp->qp_num, inbox.mr->rkey, inbox.address(), static_cast<uint64_t>(more_qps)});
  }
  Peer(const Peer&) = delete;
  ~Peer() {
    if (pid_ != 0) signal(SIGKILL);
    close(socket_);
  }

  // Returns once its writes arrive.
  void meet() {
    std::istringstream words(read_line());
    REQUIRE(words >> rkey_ >> address_);
    numbers.assign(std::istream_iterator<uint32_t>(words), {});
    near.connect(numbers.at(0));
    wait_until([&] { return !inbox.blank(); }, "waiting for the peer's writes");
  }
  Request request(ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE) const {
    return Request(opcode, {outbox.sge(outbox.size())}).at(address_, rkey_);
  }
  bool answers() const {
    const Pages sent(outbox.size());
    sent.fill();
    if (near.run(request()) != IBV_WC_SUCCESS) return false;
    std::ranges::fill(outbox, 0);
    return near.run(request(IBV_WR_RDMA_READ)) == IBV_WC_SUCCESS && outbox.matches(sent, sent.size());
  }
  unsigned slot() const { return numbers.at(0) >> 16; }

  void tell(const std::string& line) const { dprintf(socket_, "%s\n", line.c_str()); }
  std::string read_line() const {
    std::string text;
    for (std::array<char, 4096> piece{}; !text.ends_with('\n');) {
      const ssize_t size = readable(socket_, patience) ? ::read(socket_, piece.data(), piece.size()) : 0;
      succeed(size > 0 ? 0 : EPIPE, "reading from the peer");
      text.append(piece.data(), size);
    }
    return text;
  }
  // Returns once the signal has had its effect.
  void signal(int number) {
    kill(pid_, number);
    if (number != SIGCONT) wait();
  }
  int wait() {
    int status = -1;
    waitpid(pid_, &status, WUNTRACED);
    if (!WIFSTOPPED(status)) pid_ = 0;
    return status;
  }

  const Endpoint near;
  const Buffer inbox, outbox;
  std::vector<uint32_t> numbers;

 private:
  void start(std::initializer_list<uint64_t> arguments) {
    std::vector<std::string> words{
        std::filesystem::read_symlink("/proc/self/exe").replace_filename("fault-peer")};
    for (const uint64_t argument : arguments) words.push_back(std::to_string(argument));
    std::vector<char*> argv(words.size() + 1);
    std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });

    std::array<int, 2> ends{};
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO})
      posix_spawn_file_actions_adddup2(&actions, ends[1], stream);
    REQUIRE(posix_spawn(&pid_, argv[0], &actions, nullptr, argv.data(), environ) == 0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    socket_ = ends[0];
  }

  pid_t pid_ = 0;
  int socket_ = -1;
  uint32_t rkey_ = 0;
  uint64_t address_ = 0;
};

TEST_CASE("The peer of a process that is killed or stopped gets an error, and others go on", "[process]") {
  const Device device;
  Peer bystander(device), victim(device, impatient);
  bystander.meet();
  victim.meet();
  victim.signal(GENERATE(SIGKILL, SIGSTOP));
  victim.near.post(victim.request(GENERATE(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ)));
  CHECK(bystander.answers());
  CHECK(victim.near.next().status == IBV_WC_RETRY_EXC_ERR);
  CHECK(bystander.answers());
}

TEST_CASE("A process may be killed or stopped at any moment of its start", "[process]") {
  const Device device;
  const auto start = std::chrono::steady_clock::now();
  Peer bystander(device);
  bystander.meet();
  const auto whole_start = std::chrono::steady_clock::now() - start;

  constexpr int rounds = 16;
  std::list<Peer> victims;
  for (int round = 0; round < rounds; ++round) {
    Peer& victim = victims.emplace_back(device);
    std::this_thread::sleep_for(whole_start * round / rounds);
    victim.signal(round % 2 == 0 ? SIGKILL : SIGSTOP);
    Peer newcomer(device);
    newcomer.meet();
    REQUIRE(newcomer.answers());
    REQUIRE(bystander.answers());
  }
}

TEST_CASE("A process that was stopped goes on where it was", "[process]") {
  const Device device;
  Peer peer(device);
  peer.meet();
  peer.signal(SIGSTOP);
  peer.near.post(peer.request());
  CHECK(peer.near.quiet());
  peer.signal(SIGCONT);
  peer.near.done();
  CHECK(peer.answers());
}

TEST_CASE("A restart takes the slot of the dead process, but none of its QP numbers or packets",
          "[process]") {
  constexpr int qps = 20'000;
  const Device device;
  // Only the limit on HRNR can end this wait, so the new process must have refused the packets.
  Peer first(device, {.timeout = 31}, qps);
  REQUIRE(metarocedv_set_qp_option(first.near.qp, "hrnr_limit", "100ms", nullptr, 0) == 0);
  first.meet();
  first.signal(SIGKILL);
  first.near.post(first.request());

  Peer second(device, {}, qps);
  second.meet();
  CHECK(second.slot() == first.slot());
  std::set<uint32_t> numbers(first.numbers.begin(), first.numbers.end());
  numbers.insert(second.numbers.begin(), second.numbers.end());
  CHECK(numbers.size() == 2 * (qps + 1));
  CHECK(first.near.next().status == IBV_WC_RETRY_EXC_ERR);
  CHECK(second.answers());
}

TEST_CASE("A program may call system, and exit, with traffic in flight both ways", "[process]") {
  const Device device;
  const char* const order = GENERATE("system", "exit", "exit", "exit", "exit");
  Peer peer(device);
  peer.meet();
  for (int i = 0; i < 100; ++i) peer.near.post(peer.request());
  peer.tell(order);
  CHECK(peer.wait() == 0);
}

TEST_CASE("exec ends a program's QPs, and frees its slot", "[process]") {
  const Device device;
  Peer peer(device, impatient);
  peer.meet();
  peer.tell("exec");
  REQUIRE(peer.read_line() == "replaced\n");
  CHECK(peer.near.run(peer.request()) == IBV_WC_RETRY_EXC_ERR);
  Peer next(device);
  next.meet();
  CHECK(next.slot() == peer.slot());
}

TEST_CASE("A process that finds every slot taken is refused", "[process]") {
  link::PortGroup others(2766);
  while (others.claim()) {
  }
  const pid_t child = fork();
  if (child == 0) {
    ibv_device** const devices = ibv_get_device_list(nullptr);
    _exit(refusal(ibv_open_device(devices[0])));
  }
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (readable(others.rendezvous(), a_while)) others.admit();
  }
  CHECK(WEXITSTATUS(status) == EBUSY);
}

// Takes the lowest free numbers, as a program's next files would.
struct Files {
  Files() {
    std::ranges::generate(all, [] { return memfd_create("file", 0); });
  }
  bool are_untouched() const {
    return std::ranges::all_of(all, [](int fd) { return lseek(fd, 0, SEEK_END) == 0; });
  }
  std::array<int, 64> all{};
};

TEST_CASE("A program may close every descriptor: traffic goes on, and its next files are its own",
          "[process]") {
  using Closer = void (*)();
  const Closer close_all = GENERATE(
      as<Closer>(), [] { closefrom(3); }, [] { close_range(3, ~0U, 0); },
      [] {
        for (int fd = 3; fd < 4096; ++fd) close(fd);
      });
  CHECK(in_child([&] {
          const Device device;
          const Owned channel = ibv_create_comp_channel(device.context);
          std::optional<Pair> pair(std::in_place, device, Shape{.channel = channel});
          pair->requester.post(write(pair->local.sge(pair->local.size())).at(pair->remote));
          close_all();
          const Files files;
          pair->requester.done();

          // A completion event and an async one, whose pipes are gone.
          ibv_req_notify_cq(pair->requester.cq, 0);
          if (!carries(*pair) || !carries(Rig())) return 1;
          if (pair->requester.run(write(pair->local.sge(8)).at(0, 0)) != IBV_WC_REM_ACCESS_ERR) return 2;
          pair.reset();
          return files.are_untouched() ? 0 : 3;
        }) == 0);
}

void close_by_system_calls() {
  for (int fd = 3; fd < 4096; ++fd) syscall(SYS_close, fd);
}

TEST_CASE("Descriptors closed behind libc's back end the traffic, and harm nothing else", "[process]") {
  CHECK(in_child([] {
          Rig rig;
          const Request request = write(rig.local.sge(rig.local.size())).at(rig.remote);
          rig.requester.post(request);
          close_by_system_calls();
          const Files files;
          rig.requester.post(request);
          static_cast<void>(rig.requester.quiet());
          return rig.requester.qp.reset() == 0 && files.are_untouched() ? 0 : 1;
        }) == 0);
}

}  // namespace
}  // namespace metaroce::test
