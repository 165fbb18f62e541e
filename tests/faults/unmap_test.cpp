// A key never reaches pages that were mapped after it was made. ctest runs these with and without
// userfaultfd.
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <malloc.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include <fstream>
#include <thread>

#include "tests/faults/support.hpp"

namespace metaroce::test {
namespace {

const size_t page = getpagesize();
constexpr int read_write = PROT_READ | PROT_WRITE, anonymous = MAP_PRIVATE | MAP_ANONYMOUS;
constexpr uint8_t secret = 2;  // A buffer's pattern has only odd bytes.

int open_userfaultfd() { return static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY)); }

// As a container's seccomp filter does.
[[maybe_unused]] const bool is_forbidden = std::getenv("FORBID_USERFAULTFD") != nullptr && [] {
  std::array<sock_filter, 4> program{
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog filter{program.size(), program.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}();

// The program's own userfaultfd.
struct OwnWatch {
  OwnWatch() {
    uffdio_api api{.api = UFFD_API};
    ioctl(fd, UFFDIO_API, &api);
  }
  OwnWatch(const OwnWatch&) = delete;
  ~OwnWatch() { close(fd); }

  bool takes(const uint8_t* start, size_t size) const {
    uffdio_register request{{reinterpret_cast<uintptr_t>(start), size}, UFFDIO_REGISTER_MODE_WP};
    return ioctl(fd, UFFDIO_REGISTER, &request) == 0;
  }
  int fd = open_userfaultfd();
};

bool has_userfaultfd() { return OwnWatch().takes(Pages(page).data(), page); }

struct Registered {
  Registered(const Device& device, void* memory, size_t size)
      : device(device),
        start(static_cast<uint8_t*>(memory)),
        mr(ibv_reg_mr(device.pd, memory, size, all_access)) {}

  // How many of the five ways to a byte work: a peer's Write, Read and Send, and our own Write and Read.
  int ways_to(size_t offset) const {
    const auto address = reinterpret_cast<uintptr_t>(start + offset);
    const ibv_sge byte{address, 1, mr->lkey};
    int ways = 0;
    for (int way = 0; way < 5; ++way) {
      const Pair pair(device, {}, {}, page);
      if (way == 2) pair.responder.receive({byte});
      const ibv_sge own = pair.local.sge(1);
      const std::array requests{write(own).at(address, mr->rkey), read(own).at(address, mr->rkey), send(own),
                                write(byte).at(pair.remote), read(byte).at(pair.remote)};
      ways += pair.requester.run(requests[way]) == IBV_WC_SUCCESS ? 1 : 0;
    }
    return ways;
  }
  // Whether the key has no way to a byte, which is then mapped again.
  bool is_kept_from(size_t offset) const {
    uint8_t* const its_page = start + offset - reinterpret_cast<uintptr_t>(start + offset) % page;
    const void* const mapped = mmap(its_page, page, read_write, anonymous | MAP_FIXED_NOREPLACE, -1, 0);
    start[offset] = secret;
    const bool is_kept = ways_to(offset) == 0 && start[offset] == secret;
    if (mapped != MAP_FAILED) munmap(its_page, page);
    return is_kept;
  }

  const Device& device;
  uint8_t* const start;
  Owned<ibv_mr> mr;
};

// Nothing of ours must come to lie in the hole, so what fills it follows at once.
void fill_hole(void* start, size_t size) {
  REQUIRE(mmap(start, size, read_write, anonymous | MAP_FIXED_NOREPLACE, -1, 0) == start);
}

TEST_CASE("A key reaches no page that was unmapped, and still reaches the others", "[unmap]") {
  enum Way { unmap, map_over, move_away, move_over, attach_over, raw_unmap, raw_map_over, raw_move };
  const Way way =
      GENERATE(unmap, map_over, move_away, move_over, attach_over, raw_unmap, raw_map_over, raw_move);
  CAPTURE(way);
  if (way >= raw_unmap && !has_userfaultfd()) return;
  const Device device;
  const Pages pages(200 * page), other(page);
  const Registered region(device, pages.data(), pages.size());
  const size_t offset = 64 * page;
  uint8_t* const hole = pages.data() + offset;
  constexpr int move = MREMAP_MAYMOVE | MREMAP_FIXED;
  if (way == unmap) munmap(hole, 1);
  if (way == map_over) std::ignore = mmap(hole, page, read_write, anonymous | MAP_FIXED, -1, 0);
  if (way == move_away) mremap(hole, page, page, move, other.data());
  if (way == move_over) mremap(other.data(), page, page, move, hole);
  if (way == move_over) fill_hole(other.data(), page);
  if (way == attach_over) {
    const int segment = shmget(IPC_PRIVATE, page, 0600);
    CHECK(shmat(segment, hole, SHM_REMAP) == hole);
    shmctl(segment, IPC_RMID, nullptr);
  }
  if (way == raw_unmap) syscall(SYS_munmap, hole, page);
  if (way == raw_map_over) syscall(SYS_mmap, hole, page, read_write, anonymous | MAP_FIXED, -1, 0);
  if (way == raw_move) syscall(SYS_mremap, hole, page, page, move, other.data());
  if (way == unmap || way == move_away || way == raw_unmap || way == raw_move) fill_hole(hole, page);

  CHECK(region.is_kept_from(offset));
  CHECK(region.is_kept_from(offset + page - 1));
  CHECK(region.ways_to(offset - 1) == 5);
  CHECK(region.ways_to(offset + page) == 5);
  CHECK(Registered(device, hole, page).ways_to(0) == 5);
}

TEST_CASE("A window loses the pages that its region loses", "[unmap]") {
  const Rig rig;
  const Owned<ibv_mw> window(ibv_alloc_mw(rig.pd, IBV_MW_TYPE_2));
  const ibv_mw_bind_info all{rig.remote.mr, rig.remote.address(), rig.remote.size(), IBV_ACCESS_REMOTE_WRITE};
  REQUIRE(rig.responder.run(Request(IBV_WR_BIND_MW).binding(window, window->rkey, all)) == IBV_WC_SUCCESS);
  REQUIRE(mmap(rig.remote.data(), page, read_write, anonymous | MAP_FIXED, -1, 0) != MAP_FAILED);
  CHECK(rig.requester.run(write(rig.local.sge(8)).at(rig.remote.address(page), window->rkey)) ==
        IBV_WC_SUCCESS);
  CHECK(rig.requester.run(write(rig.local.sge(8)).at(rig.remote.address(), window->rkey)) ==
        IBV_WC_REM_ACCESS_ERR);
}

TEST_CASE("A call that fails, or that only resizes a mapping in place, takes nothing from a key", "[unmap]") {
  const Device device;
  const Pages pages(8 * page);
  const Registered region(device, pages.data() + page, 2 * page);
  CHECK(munmap(region.start + 1, page) != 0);
  CHECK(mmap(region.start, page, read_write, MAP_PRIVATE | MAP_FIXED, -1, 0) == MAP_FAILED);
  CHECK(mremap(pages.data(), 8 * page, 4 * page, MREMAP_MAYMOVE) == pages.data());
  CHECK(mremap(pages.data(), 4 * page, 8 * page, 0) == pages.data());
  CHECK(region.ways_to(0) == 5);
}

TEST_CASE("A key reaches no block that the allocator has unmapped", "[unmap]") {
  enum Way { freed, moved, shrunk, trimmed, heap_of_thread };
  const Way way = GENERATE(freed, moved, shrunk, trimmed, heap_of_thread);
  CAPTURE(way);
  const Device device;
  constexpr size_t size = 4 << 20, offset = size - 20'000;
  mallopt(M_MMAP_THRESHOLD, way >= trimmed ? 32 << 20 : 1 << 20);
  mallopt(M_TRIM_THRESHOLD, 128 << 10);
  const auto register_and_free = [&] {
    // A thread's first heap holds 64 MiB.
    std::vector<void*> blocks(way == heap_of_thread ? 20 : 1);
    // Registering allocates too, and must find room below the blocks, or it would keep their heap alive.
    void* const room = std::malloc(64 << 10);
    for (void*& block : blocks) block = std::malloc(size);
    std::free(room);
    auto region = std::make_unique<Registered>(device, blocks.back(), size);
    if (way == moved) {
      std::ignore = mmap(region->start + size - reinterpret_cast<uintptr_t>(region->start) % page + page,
                         page, PROT_NONE, anonymous | MAP_FIXED_NOREPLACE, -1, 0);
    }
    if (way == moved || way == shrunk) {
      blocks[0] = std::realloc(blocks[0], way == moved ? 4 * size : size / 2);
      CHECK(region->is_kept_from(offset));
      CHECK((way == moved || region->ways_to(100) == 5));
    }
    for (void* block : blocks) std::free(block);
    return region;
  };
  std::unique_ptr<Registered> region;
  if (way == heap_of_thread) {
    std::thread([&] { region = register_and_free(); }).join();
  } else {
    region = register_and_free();
  }
  if (way == trimmed) {
    REQUIRE(static_cast<uint8_t*>(sbrk(0)) < region->start + offset);
    void* const again = std::malloc(size);
    CHECK(region->is_kept_from(offset));
    std::free(again);
  } else if (way != moved && way != shrunk) {
    CHECK(region->is_kept_from(offset));
  }
  CHECK(region->mr.reset() == 0);
}

TEST_CASE("A registration cache may keep its key for a block that was freed but not unmapped", "[unmap]") {
  const Device device;
  void* const block = std::malloc(500);
  const Registered region(device, block, 500);
  // A block comes back first if the thread's cache of its exact size has room. Taking one from there makes
  // some.
  const size_t size = malloc_usable_size(block);
  std::vector<void*> others;
  while (others.empty() || malloc_usable_size(others.back()) != size) others.push_back(std::malloc(size));
  std::free(others.back());
  others.back() = std::malloc(size);
  std::free(block);
  void* const again = std::malloc(size);
  REQUIRE(again == region.start);
  CHECK(region.ways_to(100) == 5);
  std::free(again);
  for (void* const other : others) std::free(other);
}

TEST_CASE("A program's own userfaultfd may have registered pages, whichever comes first", "[unmap]") {
  if (!has_userfaultfd()) return;
  const bool is_first = GENERATE(false, true);
  const Device device;
  const Pages pages(4 * page);
  const OwnWatch own;
  if (is_first) REQUIRE(own.takes(pages.data(), pages.size()));
  Registered region(device, pages.data(), pages.size());
  CHECK(own.takes(pages.data(), pages.size()));
  CHECK(region.ways_to(0) == 5);
  munmap(pages.data(), page);
  fill_hole(pages.data(), page);
  CHECK(region.is_kept_from(0));
  REQUIRE(region.mr.reset() == 0);
  CHECK_FALSE(OwnWatch().takes(pages.data() + page, page));
}

TEST_CASE("Many scattered regions leave the program room for its own mappings", "[unmap]") {
  const auto mappings = [] {
    std::ifstream maps("/proc/self/maps");
    return std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
  };
  const Device device;
  const Pages pages(20'000 * page);
  const auto before = mappings();
  std::vector<Owned<ibv_mr>> regions;
  for (size_t at = 0; at < pages.size(); at += 2 * page)
    regions.emplace_back(ibv_reg_mr(device.pd, &pages[at], 1, 0));
  CHECK(mappings() < before + 8300);
  regions.clear();
  CHECK(mappings() < before + 20);
}

TEST_CASE("Threads that map, register and unmap the same addresses keep their own keys", "[unmap]") {
  const Device device;
  std::atomic<int> failures = 0;
  const auto work = [&](bool is_raw) {
    const Pair pair(device);
    for (int round = 0; round < 300; ++round) {
      void* const memory = mmap(nullptr, page, read_write, anonymous, -1, 0);
      const Registered region(device, memory, page);
      Request request = write(pair.local.sge(8)).at(reinterpret_cast<uintptr_t>(memory), region.mr->rkey);
      failures += pair.requester.run(request) != IBV_WC_SUCCESS ? 1 : 0;
      is_raw ? syscall(SYS_munmap, memory, page) : munmap(memory, page);
    }
  };
  std::thread other(work, true);
  work(false);
  other.join();
  CHECK(failures == 0);
}

}  // namespace
}  // namespace metaroce::test
