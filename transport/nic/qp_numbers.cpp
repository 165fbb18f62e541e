#include "transport/nic/qp_numbers.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <random>

#include "transport/os/fd.hpp"

namespace metaroce::nic {
namespace {

using Clock = std::chrono::steady_clock;

constexpr uint32_t numbers_in_slot = 1 << 16;
// InfiniBand keeps QP numbers 0 and 1 for itself.
constexpr uint32_t first_number = 2;
constexpr size_t room_for_slot = 64 << 10;  // A whole number of pages of any size.
constexpr off_t place_of_birth_time = room_for_slot / 2;
constexpr uint64_t no_file = UINT64_MAX;

// 64 numbers, which end their rest together. Atomics keep the writes in order.
struct Block {
  void rest(uint64_t numbers) {
    rested_at = Clock::now() + QpNumbers::quarantine;
    resting |= numbers;
    in_use &= ~numbers;
  }

  std::atomic<uint64_t> in_use;
  std::atomic<uint64_t> resting;
  std::atomic<Clock::time_point> rested_at;
};

uint64_t bit_of(uint32_t number) { return uint64_t{1} << number % 64; }

// Empty if there is none to be had. Anybody may write to that folder, so a name may be taken.
os::Fd open_ledgers(uint16_t port) {
  struct stat network{};
  if (stat("/proc/thread-self/ns/net", &network) != 0) return {};
  const std::string stem = "/dev/shm/metaroce-qps-" + std::to_string(geteuid()) + '-' +
                           std::to_string(network.st_ino) + '-' + std::to_string(port);
  for (char suffix = 'a'; suffix <= 'z'; ++suffix) {
    os::Fd file(open((stem + suffix).c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600));
    if (!file && errno == EMFILE) throw os::system_error("open " + stem + suffix);
    struct stat status{};
    if (fstat(file.get(), &status) == 0 && status.st_uid == geteuid() && status.st_nlink == 1 &&
        (status.st_mode & (S_IFMT | S_IRWXG | S_IRWXO)) == S_IFREG) {
      return file;
    }
  }
  return {};
}

// Growing a file past this limit raises a signal.
bool may_grow_to(off_t size) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && static_cast<rlim_t>(size) <= limit.rlim_cur;
}

// Unlike its name, this differs between two mounts of /dev/shm, and for a file that was made anew.
uint64_t identity_of(int file) {
  struct stat status{};
  fstat(file, &status);
  return uint64_t{status.st_dev} << 32 ^ status.st_ino;
}

// The file knows nothing of the time before this.
Clock::time_point birth_time(int file) {
  Clock::time_point time{};
  const bool is_known = pread(file, &time, sizeof time, place_of_birth_time) == sizeof time &&
                        time != Clock::time_point{} && time <= Clock::now();
  if (is_known) return time;
  time = Clock::now();
  [[maybe_unused]] const ssize_t written = pwrite(file, &time, sizeof time, place_of_birth_time);
  return time;
}

}  // namespace

struct QpNumbers::Ledger {
  Block& block_of(uint32_t number) { return blocks[number % numbers_in_slot / 64]; }

  std::array<Block, numbers_in_slot / 64> blocks;
  uint32_t next;
};

QpNumbers::Ledger& QpNumbers::ledger() const { return memory_.as<Ledger>(); }

QpNumbers::QpNumbers(uint16_t port, unsigned slot, std::atomic<uint64_t>& last_file) : slot_(slot) {
  static_assert(sizeof(Ledger) <= place_of_birth_time);
  const os::Fd file = open_ledgers(port);
  const off_t offset = slot * room_for_slot;
  // With its pages allocated, a full file system cannot make it fault.
  const bool is_kept =
      may_grow_to(offset + room_for_slot) && fallocate(file.get(), 0, offset, sizeof(Ledger)) == 0;
  memory_ =
      is_kept ? os::SharedMemory(file.get(), sizeof(Ledger), offset) : os::SharedMemory(-1, sizeof(Ledger));

  const uint64_t identity = is_kept ? identity_of(file.get()) : no_file;
  const uint64_t last = last_file.exchange(identity);
  const bool knows_last_owner = is_kept && (last == 0 || last == identity);
  const Clock::time_point known_since = knows_last_owner ? birth_time(file.get()) : Clock::now();

  if (ledger().next == 0) ledger().next = std::random_device()();
  for (Block& block : ledger().blocks) {
    // The last owner's clock may have been that of another time namespace.
    if (block.in_use != 0 || block.rested_at.load() > Clock::now() + quarantine) block.rest(block.in_use);
    if (known_since + quarantine > Clock::now()) {
      block.rested_at = std::max(block.rested_at.load(), known_since + quarantine);
      block.resting = UINT64_MAX;
    }
  }
}

std::optional<uint32_t> QpNumbers::find() {
  const Clock::time_point now = Clock::now();
  for (uint32_t tries = 0; tries < numbers_in_slot; ++tries, ++ledger().next) {
    const uint32_t number = slot_ * numbers_in_slot + ledger().next % numbers_in_slot;
    Block& block = ledger().block_of(number);
    if (block.resting != 0 && now >= block.rested_at.load()) block.resting = 0;
    if (number >= first_number && ((block.in_use | block.resting) & bit_of(number)) == 0) return number;
  }
  return std::nullopt;
}

bool QpNumbers::is_any_at_rest() const {
  return std::ranges::any_of(ledger().blocks, [](const Block& block) { return block.resting != 0; });
}

void QpNumbers::take(uint32_t number) {
  ledger().block_of(number).in_use |= bit_of(number);
  ++ledger().next;
}

void QpNumbers::give_back(uint32_t number) { ledger().block_of(number).rest(bit_of(number)); }

}  // namespace metaroce::nic
