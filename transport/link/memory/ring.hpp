// A queue of batches from one slot to another, in memory that both map.
//
// Each end keeps its own position and checks what it reads, so the other can only make it lose packets.
#pragma once

#include <atomic>

#include "transport/link/transmitter.hpp"
#include "transport/os/shared_memory.hpp"

namespace metaroce::link {

class Ring {
 public:
  // Where one may lie in a file.
  static constexpr off_t spacing = 4 << 20;

  // Frees the memory of its batches.
  void discard() const;

 protected:
  // The fields that change have a cache line each.
  struct Header {
    alignas(64) std::atomic<uint64_t> offered;  // Names this use of the ring. 0: it is closed.
    std::atomic<uint64_t> accepted;
    alignas(64) std::atomic<uint64_t> written;
    alignas(64) std::atomic<uint64_t> read;
    alignas(64) std::atomic<uint64_t> sleeps;  // Counts the times that the reader has asked to be woken.
  };

  // Throws os::Error.
  Ring(int file, off_t offset);

  Header& header() const { return memory_.as<Header>(); }
  std::byte* at(uint64_t position) const;

  os::SharedMemory memory_;
  uint64_t name_ = 0;
  uint64_t position_ = 0;
};

class RingWriter : public Ring {
 public:
  RingWriter(int file, off_t offset, uint64_t name);

  bool is_open() const { return header().offered.load(std::memory_order_relaxed) == name_; }
  bool is_accepted() const { return header().accepted.load(std::memory_order_acquire) == name_; }
  // Room for the largest batch. Empty if the ring is full.
  std::span<std::byte> take();
  // Marks the batch as a switch would, if the ring is half full.
  void send(const Batch& batch);
  bool is_drained() const { return header().read == position_; }
  void close() { header().offered = 0; }

  // Whether the reader has gone to sleep since `note_woken`.
  bool is_asleep() { return (seen_ = header().sleeps) != woken_; }
  void note_woken() { woken_ = seen_; }

 private:
  uint64_t read_ = 0;  // As last seen.
  uint64_t seen_ = 0;
  uint64_t woken_ = 0;
};

class RingReader : public Ring {
 public:
  // Accepts what is offered.
  RingReader(int file, off_t offset);

  bool is_open() const { return name_ != 0 && header().offered.load(std::memory_order_relaxed) == name_; }
  bool is_empty() const { return header().written == position_ || !is_open(); }
  // False: there is none. Its route is the writer's, and it is valid until `release`.
  bool next(Batch& batch);
  void release();
  // From now on the writer wakes the reader, once.
  void sleep() { ++header().sleeps; }

 private:
  uint64_t released_ = 0;
};

}  // namespace metaroce::link
