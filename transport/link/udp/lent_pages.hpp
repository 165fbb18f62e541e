// Memory for batches that the kernel sends without copying them.
//
// The kernel never says when it has let go of a page. So a chunk is written again only when all its packets
// have arrived after their only sending, and only with packets for the same process: a copy that lingers in
// the network then shows that process nothing but its own. Any other chunk leaves its pages to the kernel.
#pragma once

#include <array>

#include "transport/link/transmitter.hpp"
#include "transport/os/fd.hpp"

namespace metaroce::link {

class LentPages {
 public:
  static constexpr size_t chunk_size = 64 << 10;

  LentPages() = default;
  LentPages(const LentPages&) = delete;
  ~LentPages();

  // Empty if there is none. It stays free unless `note_lent` or `splice` follows.
  Buffer take(const Destination& to);
  // Whether a batch lies in the buffer that was last taken.
  bool holds(wire::Bytes batch) const { return taken_ != none && batch.data() == start_of(taken_); }
  // The kernel may have that buffer's pages from now on.
  void note_lent(const Batch& batch) {
    chunks_[taken_].pending = batch.count();
    chunks_[taken_].was_lent = true;
  }
  // Older kernels copy what is spliced into a UDP socket.
  bool can_splice() const { return can_splice_; }
  // Appends the batch to the socket's datagram, and sends that. False, with errno, if it was not sent.
  bool splice(int socket, const Batch& batch);
  void arrived(uint32_t ticket, uint32_t packets);
  // Gives back what has not been used since the last call. Returns whether any is left.
  bool trim();

 private:
  static constexpr size_t chunk_count = 256, none = chunk_count;
  static constexpr size_t huge_page = 2 << 20, mapped_size = chunk_count * chunk_size + huge_page;

  struct Chunk {
    wire::Address host;
    uint32_t receiver = 0;
    uint32_t ticket = 0;
    uint32_t pending = 0;   // Packets.
    uint64_t used_at = 0;   // In calls of `take`. 0: it has no pages.
    bool was_lent = false;  // Since then.
  };

  std::byte* start_of(size_t index) const { return memory_ + index * chunk_size; }
  bool map_memory();
  bool open_pipe();
  size_t choose(const Destination& to);
  void renew(size_t index);

  std::byte* mapping_ = nullptr;
  std::byte* memory_ = nullptr;
  os::Fd pipe_in_;
  os::Fd pipe_out_;
  std::array<Chunk, chunk_count> chunks_;
  size_t used_ = 0;  // No chunk beyond these has pages.
  size_t taken_ = none;
  uint64_t takes_ = 0;
  uint64_t trimmed_at_ = 0;
  bool is_possible_ = map_memory();
  bool can_splice_ = open_pipe();
};

}  // namespace metaroce::link
