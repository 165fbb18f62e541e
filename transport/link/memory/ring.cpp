#include "transport/link/memory/ring.hpp"

#include <fcntl.h>
#include <sys/resource.h>

#include <cstring>

namespace metaroce::link {
namespace {

// Goes before each batch.
struct alignas(64) Record {
  wire::Route route;
  uint32_t size;
  uint32_t stride;
  std::chrono::steady_clock::time_point sent;
};

constexpr size_t largest_batch = 65536 - sizeof(Record);
constexpr size_t header_size = 65536;  // Whole pages, on any machine.
constexpr uint64_t capacity = 2 << 20;
// A record that starts near the end goes on past it.
constexpr size_t whole_size = header_size + capacity + sizeof(Record) + largest_batch;

uint64_t after(uint64_t position, size_t size) {
  const uint64_t end = position + (size + 2 * sizeof(Record) - 1) / sizeof(Record) * sizeof(Record);
  return std::min(end, (position / capacity + 1) * capacity);
}

// The file only ever grows. Past the limit on its size, that would raise a signal.
int extended(int file, off_t end) {
  const os::NoCancel no_cancel;
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  if (limit.rlim_cur < static_cast<rlim_t>(end)) throw os::system_error("extend shared memory", EFBIG);
  if (fallocate(file, 0, end - 1, 1) != 0) throw os::system_error("extend shared memory");
  return file;
}

}  // namespace

Ring::Ring(int file, off_t offset) : memory_(extended(file, offset + whole_size), whole_size, offset) {}

std::byte* Ring::at(uint64_t position) const { return memory_.data() + header_size + position % capacity; }

void Ring::discard() const { madvise(at(0), whole_size - header_size, MADV_REMOVE); }

RingWriter::RingWriter(int file, off_t offset, uint64_t name) : Ring(file, offset) {
  name_ = name;
  close();
  header().written = 0;
  header().offered = name;
}

std::span<std::byte> RingWriter::take() {
  if (position_ - read_ > capacity / 2) read_ = header().read.load(std::memory_order_acquire);
  if (position_ - read_ > capacity - sizeof(Record) - largest_batch) return {};
  return {at(position_) + sizeof(Record), largest_batch};
}

void RingWriter::send(const Batch& batch) {
  Record record{batch.route, static_cast<uint32_t>(batch.bytes.size()), static_cast<uint32_t>(batch.stride),
                std::chrono::steady_clock::now()};
  if (position_ - read_ > capacity / 2) record.route.ecn = wire::Ecn::congestion;
  std::memcpy(at(position_), &record, sizeof record);
  header().written = position_ = after(position_, record.size);
}

RingReader::RingReader(int file, off_t offset) : Ring(file, offset) {
  name_ = header().offered;
  // It may have been accepted before, by a reader that then let go.
  if (header().accepted == name_) position_ = header().written / sizeof(Record) * sizeof(Record);
  header().read = released_ = position_;
  header().accepted = name_;
}

bool RingReader::next(Batch& batch) {
  const uint64_t written = header().written.load(std::memory_order_acquire);
  if (written == position_ || !is_open()) return false;
  Record record;
  std::memcpy(&record, at(position_), sizeof record);
  std::atomic_signal_fence(std::memory_order_seq_cst);  // What is checked is the copy.
  const uint64_t start = std::exchange(position_, after(position_, record.size));
  const bool is_sound = record.size <= largest_batch && record.stride != 0 && record.stride <= record.size &&
                        written - start <= capacity && position_ - start <= written - start;
  if (!is_sound) {
    header().offered = name_ = 0;
    return false;
  }
  const auto now = std::chrono::steady_clock::now();
  batch = {record.route,
           {at(start) + sizeof record, record.size},
           record.stride,
           now - std::clamp(record.sent, now - std::chrono::hours(1), now)};
  return true;
}

void RingReader::release() {
  if (std::exchange(released_, position_) != position_ && is_open())
    header().read.store(position_, std::memory_order_release);
}

}  // namespace metaroce::link
