#pragma once

#include <cstddef>
#include <span>

namespace metaroce::link {

// The memory in which the kernel lays what a packet socket receives, so that reading takes no system call.
class PacketRing {
 public:
  struct Frame {
    std::span<const std::byte> bytes;  // Empty if it was too long.
    int interface = 0;
  };

  // Each of its places holds a frame of `largest` bytes. Throws Error.
  PacketRing(int socket, size_t largest);
  PacketRing(const PacketRing&) = delete;
  ~PacketRing();

  // False: no more has come.
  bool next(Frame& frame);
  // Gives the kernel back the places of all frames so far.
  void release();

 private:
  std::byte* place(size_t count) const;

  size_t place_size_;
  size_t places_in_block_;
  std::byte* memory_;
  size_t taken_ = 0;
  size_t released_ = 0;
};

}  // namespace metaroce::link
