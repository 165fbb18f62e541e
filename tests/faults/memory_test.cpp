// Memory that goes while it is in use, and programs with their own ideas about SIGSEGV.
#include <sys/mman.h>

#include <csignal>
#include <thread>

#include "tests/faults/support.hpp"

namespace metaroce::test {
namespace {

constexpr int in_flight = 30;

void post_many(const Pair& pair, ibv_wr_opcode opcode) {
  const Request request = Request(opcode, {pair.local.sge(pair.local.size())}).at(pair.remote);
  for (int i = 0; i < in_flight; ++i) pair.requester.post(request);
}

// Unlike a hole left by munmap, PROT_NONE cannot be filled by someone else's mapping.
void map_over(const Pages& pages, int protection, int file = -1) {
  const int flags = MAP_FIXED | (file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED);
  succeed(mmap(pages.data(), pages.size(), protection, flags, file, 0) == pages.data() ? 0 : errno, "mmap");
}

bool survives_a_fault(const Device& device) {
  const Pair pair(device);
  map_over(pair.local, PROT_NONE);
  return pair.requester.run(write(pair.local.sge(5000)).at(pair.remote)) == IBV_WC_LOC_PROT_ERR;
}

void touch_nothing() {
  const Pages pages(1);
  map_over(pages, PROT_NONE);
  *static_cast<volatile uint8_t*>(pages.data()) = 1;
}

TEST_CASE("No byte is read or written once its region or QP has been destroyed", "[memory]") {
  const ibv_wr_opcode opcode = GENERATE(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ);
  const bool at_requester = GENERATE(true, false), by_qp = GENERATE(true, false);
  CAPTURE(opcode, at_requester, by_qp);
  Rig rig({.type = either_type()});
  rig.remote.fill();
  post_many(rig, opcode);
  rig.requester.done();

  Buffer& freed = at_requester ? rig.local : rig.remote;
  const Buffer& other = at_requester ? rig.remote : rig.local;
  REQUIRE((by_qp ? (at_requester ? rig.requester : rig.responder).qp.reset() : freed.mr.reset()) == 0);
  constexpr uint8_t reused = 2;  // The pattern has only odd bytes.
  std::memset(freed.data(), reused, freed.size());
  std::this_thread::sleep_for(a_while);
  CHECK((freed[0] == reused && freed.matches(freed, freed.size() - 1, 1)));
  CHECK(std::memchr(other.data(), reused, other.size()) == nullptr);
}

TEST_CASE("Memory that is unmapped in mid-transfer ends every request, the last with an error", "[memory]") {
  const ibv_wr_opcode opcode = GENERATE(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ);
  const bool at_requester = GENERATE(true, false);
  CAPTURE(opcode, at_requester);
  const Rig rig({.type = either_type()});
  post_many(rig, opcode);
  rig.requester.done();
  map_over(at_requester ? rig.local : rig.remote, PROT_NONE);
  post_many(rig, opcode);
  for (int i = 2; i < 2 * in_flight; ++i) rig.requester.next();
  CHECK(rig.requester.next().status != IBV_WC_SUCCESS);
  CHECK(carries(Pair(rig, {})));
}

TEST_CASE("A mapped file that shrinks is an error, not SIGBUS", "[memory]") {
  const Rig rig;
  const int file = memfd_create("region", 0);
  REQUIRE(ftruncate(file, rig.remote.size()) == 0);
  const Pages pages(rig.remote.size());
  map_over(pages, PROT_READ | PROT_WRITE, file);
  const Owned<ibv_mr> region(ibv_reg_mr(rig.pd, pages.data(), pages.size(), all_access));
  const Request request = write(rig.local.sge(5000)).at(pages.address(), region->rkey);
  REQUIRE(rig.requester.run(request) == IBV_WC_SUCCESS);
  REQUIRE(ftruncate(file, 0) == 0);
  CHECK(rig.requester.run(request) == IBV_WC_REM_ACCESS_ERR);
  close(file);
}

TEST_CASE("A program's handler gets the program's faults, and never ours", "[memory]") {
  static volatile sig_atomic_t is_expected = 0;
  const auto handler = [](int) { _exit(is_expected != 0 ? 42 : 1); };
  enum Way { before_opening, by_signal, by_sigaction };
  const Way way = GENERATE(before_opening, by_signal, by_sigaction);
  CHECK(in_child([&] {
          if (way == before_opening) std::signal(SIGSEGV, handler);
          const Device device;
          struct sigaction action{};
          action.sa_handler = handler;
          if (way == by_signal) std::signal(SIGSEGV, handler);
          if (way == by_sigaction) sigaction(SIGSEGV, &action, nullptr);
          if (!survives_a_fault(device)) return 2;
          is_expected = 1;
          touch_nothing();
          return 3;
        }) == 42);
}

TEST_CASE("A program with no handler still dies of its own faults", "[memory]") {
  const auto fault = GENERATE(as<void (*)()>(), touch_nothing, [] { raise(SIGSEGV); });
  CHECK(in_child([&] {
          const Device device;
          std::signal(SIGSEGV, SIG_DFL);
          if (!survives_a_fault(device)) return 1;
          fault();
          return 2;
        }) == -SIGSEGV);
}

TEST_CASE("A thread that blocks every signal survives our faults", "[memory]") {
  CHECK(in_child([] {
          const Device device;
          sigset_t all;
          sigfillset(&all);
          const auto blocks_and_survives = [&] {
            return pthread_sigmask(SIG_BLOCK, &all, nullptr) == 0 && survives_a_fault(device);
          };
          int survived = 0;
          // Before its first access, and after it.
          std::thread([&] {
            survived += blocks_and_survives();
            survived += blocks_and_survives();
          }).join();
          return survived;
        }) == 2);
}

}  // namespace
}  // namespace metaroce::test
