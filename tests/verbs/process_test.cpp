// Living in someone else's process: progress, idleness, signals, fork and exec.
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <csignal>
#include <filesystem>
#include <set>
#include <thread>

#include "tests/verbs/test_case.hpp"

namespace metaroce::test {
namespace {

bool writes(const Pair& pair) {
  return pair.requester.run(write(pair.local.sge(50'000)).at(pair.remote)) == IBV_WC_SUCCESS;
}

// Returns the status of a child that runs `work`.
int in_child(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    try {
      _exit(work() ? 0 : 1);
    } catch (const std::exception&) {
      _exit(2);
    }
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

TEST_CASE("Work advances while the program makes no call", "[process]") {
  const Device device;
  const Owned channel = ibv_create_comp_channel(device.context);
  const Pair pair(device, {.channel = channel}, {});
  REQUIRE(ibv_req_notify_cq(pair.requester.cq, 0) == 0);
  pair.requester.post(write(pair.local.sge(pair.local.size())).at(pair.remote));
  CHECK(readable(channel->fd, patience));
}

TEST_CASE("Posting and polling leave errno alone", "[process]") {
  const Rig rig;
  ibv_wc completion{};
  errno = EDOM;
  const int refusal = rig.requester.try_post(write(rig.local.sge(50'000)).at(rig.remote));
  while (refusal == 0 && ibv_poll_cq(rig.requester.cq, 1, &completion) == 0) continue;
  const int after = errno;
  CHECK(refusal == 0);
  CHECK(after == EDOM);
}

TEST_CASE("An idle connection never wakes the process", "[process]") {
  const Rig rig;
  REQUIRE(writes(rig));
  // Wakeups are counted rather than timed, so load cannot change the result.
  const auto activity = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw + usage.ru_nivcsw + (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000 +
           (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1000;
  };
  const auto idle = [&] {
    const long before = activity();
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
    return activity() - before <= 10;  // Our own sleep, and a sanitizer's thread.
  };
  CHECK_NOTHROW(wait_until(idle, "waiting for the process to be idle"));
}

TEST_CASE("Signals go to the program's own threads", "[process]") {
  const Rig rig;
  REQUIRE(writes(rig));
  sigset_t alarm;
  sigemptyset(&alarm);
  sigaddset(&alarm, SIGALRM);
  REQUIRE(pthread_sigmask(SIG_BLOCK, &alarm, nullptr) == 0);
  // Any thread that accepted it would end the process.
  REQUIRE(kill(getpid(), SIGALRM) == 0);
  std::this_thread::sleep_for(a_while);
  int received = 0;
  CHECK(sigwait(&alarm, &received) == 0);
  REQUIRE(pthread_sigmask(SIG_UNBLOCK, &alarm, nullptr) == 0);
}

TEST_CASE("A forked child does not disturb its parent's traffic", "[process]") {
  const Rig rig;
  for (int round = 0; round < 10; ++round) {
    rig.requester.post(write(rig.local.sge(rig.local.size())).at(rig.remote));
    CHECK(in_child([] { return true; }) == 0);
    rig.requester.done();
  }
  CHECK(rig.remote.matches(rig.local, rig.local.size()));
}

TEST_CASE("A forked child may destroy what it inherited, and takes nothing from its parent", "[process]") {
  Device device;
  const Owned channel = ibv_create_comp_channel(device.context);
  std::optional<Pair> pair(std::in_place, device, Shape{.channel = channel}, Shape{});
  REQUIRE(ibv_req_notify_cq(pair->requester.cq, 0) == 0);
  REQUIRE(writes(*pair));
  CHECK(in_child([&] {
          const bool refused = pair->requester.try_post(Request(IBV_WR_SEND)) == EIO;
          pair.reset();
          return refused && device.pd.reset() == 0 && device.context.reset() == 0;
        }) == 0);
  CHECK(readable(channel->fd, a_while));
  CHECK(writes(*pair));
}

#ifndef __SANITIZE_THREAD__  // It cannot start a thread in the child of a process with several.
TEST_CASE("A forked child can open the device for itself", "[process]") {
  const Rig rig;
  REQUIRE(writes(rig));
  CHECK(in_child([] { return writes(Rig()); }) == 0);
  CHECK(writes(rig));
}
#endif

TEST_CASE("No descriptor survives exec", "[process]") {
  const auto inherited = [] {
    std::set<int> descriptors;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
      const int descriptor = std::stoi(entry.path().filename());
      if (fcntl(descriptor, F_GETFD) == 0) descriptors.insert(descriptor);
    }
    return descriptors;
  };
  const std::set<int> before = inherited();
  const Rig rig;
  const Owned channel = ibv_create_comp_channel(rig.context);
  REQUIRE(writes(rig));
  CHECK(inherited() == before);
}

}  // namespace
}  // namespace metaroce::test
