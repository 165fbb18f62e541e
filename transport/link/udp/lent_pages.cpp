#include "transport/link/udp/lent_pages.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>

#include "transport/os/system.hpp"

namespace metaroce::link {
namespace {

// Fresh pages cost more than a copy does, so a chunk is taken from its process only after this many others.
constexpr uint64_t stale_after = 1024;
// A chunk is slow to write while it is in the cache of the core that has read it.
constexpr uint64_t cold_after = 64;

}  // namespace

LentPages::~LentPages() {
  if (mapping_ != nullptr) munmap(mapping_, mapped_size);
}

bool LentPages::open_pipe() {
  std::array<int, 2> ends{};
  if (!os::kernel_is_at_least("6.5") || pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) return false;
  pipe_out_ = os::Fd(ends[0]);
  pipe_in_ = os::Fd(ends[1]);
  // A user who has many pipes gets small ones.
  return fcntl(pipe_in_.get(), F_GETPIPE_SZ) >= static_cast<int>(chunk_size);
}

bool LentPages::map_memory() {
  void* const mapping =
      mmap(nullptr, mapped_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) return false;
  mapping_ = static_cast<std::byte*>(mapping);
  // Locked pages could never be given up.
  munlock(mapping, mapped_size);
  // The kernel counts the users of a huge page once for a whole batch.
  madvise(mapping, mapped_size, MADV_HUGEPAGE);
  memory_ = mapping_ + -reinterpret_cast<uintptr_t>(mapping) % huge_page;
  return true;
}

size_t LentPages::choose(const Destination& to) {
  size_t oldest = 0, fitting = none;
  for (size_t index = 0; index < used_; ++index) {
    const Chunk& chunk = chunks_[index];
    if (chunk.pending == 0 && chunk.receiver == to.receiver && chunk.host == to.route.path.remote) {
      if (!chunk.was_lent || takes_ - chunk.used_at > cold_after) return index;
      if (fitting == none || chunk.used_at < chunks_[fitting].used_at) fitting = index;
    }
    if (chunk.used_at < chunks_[oldest].used_at) oldest = index;
  }
  if (fitting != none && used_ >= 2 * cold_after) return fitting;
  if (used_ != 0 && (chunks_[oldest].used_at == 0 || takes_ - chunks_[oldest].used_at > stale_after)) {
    renew(oldest);
    return is_possible_ ? oldest : none;
  }
  return used_ < chunk_count ? used_++ : none;
}

void LentPages::renew(size_t index) {
  if (chunks_[index].used_at != 0 && madvise(start_of(index), chunk_size, MADV_DONTNEED) != 0)
    is_possible_ = false;
  chunks_[index] = {};
}

Buffer LentPages::take(const Destination& to) {
  ++takes_;
  taken_ = is_possible_ ? choose(to) : none;
  if (taken_ == none) return {};
  const auto ticket = static_cast<uint32_t>((takes_ * chunk_count + taken_) | 1U << 31);
  chunks_[taken_] = {to.route.path.remote, to.receiver, ticket, 0, takes_};
  return {{start_of(taken_), chunk_size}, ticket};
}

// It goes round libc, whose calls are cancellation points.
bool LentPages::splice(int socket, const Batch& batch) {
  const auto size = static_cast<long>(batch.bytes.size());
  const iovec pages{start_of(taken_), batch.bytes.size()};
  const long piped = syscall(SYS_vmsplice, pipe_in_.get(), &pages, 1, SPLICE_F_NONBLOCK);
  if (piped < 0 && (errno == EPERM || errno == ENOSYS)) can_splice_ = false;
  note_lent(batch);
  if (piped == size &&
      syscall(SYS_splice, pipe_out_.get(), nullptr, socket, nullptr, size, SPLICE_F_NONBLOCK) == size)
    return true;
  // What stayed in the pipe would go with the next batch, perhaps to another host.
  const int error = errno;
  std::array<std::byte, 4096> rest;
  while (syscall(SYS_read, pipe_out_.get(), rest.data(), rest.size()) > 0) continue;
  errno = error;
  return false;
}

void LentPages::arrived(uint32_t ticket, uint32_t packets) {
  Chunk& chunk = chunks_[ticket % chunk_count];
  if (chunk.ticket == ticket) chunk.pending -= std::min(chunk.pending, packets);
}

bool LentPages::trim() {
  const bool was_used = used_ != 0;
  for (size_t index = 0; index < used_; ++index) {
    if (chunks_[index].used_at <= trimmed_at_) renew(index);
  }
  while (used_ != 0 && chunks_[used_ - 1].used_at == 0) --used_;
  // The rest of a huge page goes too.
  if (was_used && used_ == 0) madvise(mapping_, mapped_size, MADV_DONTNEED);
  trimmed_at_ = takes_;
  return used_ != 0;
}

}  // namespace metaroce::link
