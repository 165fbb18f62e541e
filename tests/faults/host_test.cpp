// The host runs out of descriptors or buffers, loses an address, or steps its clock.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/socket.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

#include "tests/faults/support.hpp"

namespace {
std::atomic<time_t> clock_step = 0;
}

// The time of day, for this process alone.
extern "C" [[gnu::visibility("default")]] int stepped_clock(clockid_t clock,
                                                            timespec* time) asm("clock_gettime");
int stepped_clock(clockid_t clock, timespec* time) {
  static const auto real = reinterpret_cast<decltype(&stepped_clock)>(dlsym(RTLD_NEXT, "clock_gettime"));
  const int result = real(clock, time);
  if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE) time->tv_sec += clock_step;
  return result;
}

namespace metaroce::test {
namespace {

constexpr int most_descriptors = 1024;

// While it lives, the process can open only `spare` more.
class Shortage {
 public:
  explicit Shortage(size_t spare = 0) {
    getrlimit(RLIMIT_NOFILE, &before_);
    const rlimit low{most_descriptors, before_.rlim_max};
    setrlimit(RLIMIT_NOFILE, &low);
    for (int fd = 0; (fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)) >= 0;) fillers_.push_back(fd);
    for (; spare != 0; --spare, fillers_.pop_back()) close(fillers_.back());
  }
  Shortage(const Shortage&) = delete;
  ~Shortage() {
    std::ranges::for_each(fillers_, close);
    setrlimit(RLIMIT_NOFILE, &before_);
  }

 private:
  rlimit before_{};
  std::vector<int> fillers_;
};

auto count_descriptors() { return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}); }

// Of this network namespace.
uint64_t udp_counter(const std::string& name) {
  std::ifstream file("/proc/net/snmp");
  std::string names, values, each;
  while (std::getline(file, names) && std::getline(file, values) && !names.starts_with("Udp:")) {
  }
  std::istringstream name_words(names), value_words(values);
  for (std::string value; name_words >> each && value_words >> value;) {
    if (each == name) return std::stoull(value);
  }
  return 0;
}

TEST_CASE("With no descriptor left, QPs are made and carry traffic", "[descriptors]") {
  const Rig rig;
  ibv_qp_attr ready = rig.requester.attr(IBV_QPS_RTR);  // Looking up a GID takes a descriptor.
  const Shortage shortage;
  CHECK(carries(rig));
  const Endpoint looped(rig);
  looped.move_to(IBV_QPS_INIT);
  ready.dest_qp_num = looped.qp->qp_num;
  REQUIRE(looped.modify(ready, looped.mask(IBV_QPS_RTR)) == 0);
  looped.connect();
  CHECK(looped.run(write(rig.local.sge(5000)).at(rig.remote)) == IBV_WC_SUCCESS);
  CHECK(refusal(ibv_create_comp_channel(rig.context)) == EMFILE);
}

TEST_CASE("Opening a device may run out of descriptors at any step, and leaks none", "[descriptors]") {
  REQUIRE(carries(Rig()));
  const auto before = count_descriptors();
  const auto works_with = [](size_t spare) {
    const Shortage shortage(spare);
    try {
      return carries(Rig());
    } catch (const std::exception&) {
      return false;
    }
  };
  size_t spare = 0;
  for (; !works_with(spare); ++spare) {
    REQUIRE(count_descriptors() == before);
    REQUIRE(spare < 32);
  }
  CHECK(spare > 8);
}

TEST_CASE("A link that changes while no descriptor is left is noticed later", "[descriptors]") {
  const Device device("eth1");
  for (const auto& [state, event] : {std::pair("down", IBV_EVENT_PORT_ERR), {"up", IBV_EVENT_PORT_ACTIVE}}) {
    {
      const Shortage shortage;
      // The kernel may put its notice off for a second.
      shell(std::string("ip link set far1 ") + state +
            "; until ip link show eth1 | grep -qiE 'state (lowerlayer)?" + state + "'; do sleep 0.05; done");
      std::this_thread::sleep_for(a_while);
    }
    device.await_event(event);
  }
}

void shrink_buffers(int option) {
  constexpr int small = 4096;
  for (int fd = 3; fd < most_descriptors; ++fd) setsockopt(fd, SOL_SOCKET, option, &small, sizeof small);
}

TEST_CASE("A full receive buffer is loss, and no more", "[host]") {
  const Rig rig;
  shrink_buffers(SO_RCVBUF);
  const uint64_t before = udp_counter("RcvbufErrors");
  const auto has_dropped = [&] {
    REQUIRE(carries(rig));
    return udp_counter("RcvbufErrors") > before;
  };
  wait_until(has_dropped, "overflowing the socket");
}

TEST_CASE("A full send buffer is loss, and no more", "[host]") {
  const Rig rig;
  REQUIRE(carries(rig));
  rig.local.fill(2);
  // Only packets that wait in a queue count against their socket.
  shell("tc qdisc add dev lo root tbf rate 8kbit burst 70k limit 10m");
  shrink_buffers(SO_SNDBUF);
  const uint64_t before = udp_counter("SndbufErrors");
  rig.requester.post(write(rig.local.sge(rig.local.size())).at(rig.remote));
  wait_until([&] { return udp_counter("SndbufErrors") > before; }, "filling the socket");
  shell("tc qdisc delete dev lo root");
  rig.requester.done();
  CHECK(rig.remote.matches(rig.local, rig.local.size()));
}

TEST_CASE("A QP waits for an address that has gone, for as long as its timeout", "[host]") {
  const Device device;
  const Pair other(device), patient(device, {.address = "10.0.1.1"});
  const Pair hasty(device, {.address = "10.0.1.1", .timeout = 12, .retry_cnt = 2});
  REQUIRE(carries(patient));
  std::ranges::fill(patient.remote, 0);

  shell("ip address delete 10.0.1.1/24 dev eth0");
  device.await_event(IBV_EVENT_GID_CHANGE);
  patient.requester.post(write(patient.local.sge(patient.local.size())).at(patient.remote));
  CHECK(hasty.requester.run(write(hasty.local.sge(8)).at(hasty.remote)) == IBV_WC_RETRY_EXC_ERR);
  CHECK(carries(other));
  CHECK(patient.remote.blank());

  shell("ip address add 10.0.1.1/24 dev eth0");
  patient.requester.done();
  CHECK(patient.remote.matches(patient.local, patient.local.size()));
}

TEST_CASE("A step of the time of day neither fires a timer nor delays one", "[clock]") {
  using std::chrono::system_clock;
  const Rig rig;
  const Endpoint lonely(rig, {.peer_address = "10.0.0.2", .timeout = 12, .retry_cnt = 2});
  lonely.connect(5);
  lonely.post(Request(IBV_WR_SEND));
  // It waits for a receive through the step.
  rig.requester.post(send(rig.local.sge(rig.local.size())));

  const auto step = GENERATE(std::chrono::hours(-1000), std::chrono::hours(1000));
  const auto before = system_clock::now();
  clock_step += std::chrono::seconds(step).count();
  REQUIRE(std::chrono::round<std::chrono::hours>(system_clock::now() - before) == step);

  CHECK(lonely.next().status == IBV_WC_RETRY_EXC_ERR);
  rig.responder.receive({rig.remote.sge(rig.remote.size())});
  rig.requester.done();
  CHECK(carries(rig));
}

}  // namespace
}  // namespace metaroce::test
