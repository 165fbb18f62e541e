// Where the packets of RC QPs wait that have come before their turn.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory_resource>
#include <span>
#include <utility>

namespace metaroce::core {

// One for all the QPs of a NIC.
class ReorderPool {
 public:
  size_t limit = size_t{64} << 20;  // In bytes. One QP may have a quarter.

  size_t used() const { return used_; }
  // Gives the memory back, if nothing waits.
  void trim() {
    if (used_ == 0) blocks_.release();
  }

 private:
  friend class HeldPackets;

  std::pmr::unsynchronized_pool_resource blocks_{
      {.max_blocks_per_chunk = 64, .largest_required_pool_block = 16384}};
  size_t used_ = 0;
};

// One QP's part of the pool.
struct ReorderShare {
  ReorderPool& pool;
  size_t used = 0;
};

// The payloads that one message has in the pool, in the order of their arrival.
class HeldPackets {
 public:
  struct Packet {
    Packet* next;
    uint32_t posn;
    uint32_t size;

    std::span<const std::byte> payload() const {
      return {reinterpret_cast<const std::byte*>(this + 1), size};
    }
  };

  HeldPackets() = default;
  HeldPackets(const HeldPackets&) = delete;
  HeldPackets& operator=(HeldPackets&& other) noexcept {
    std::swap(share_, other.share_);
    std::swap(first_, other.first_);
    std::swap(last_, other.last_);
    return *this;
  }
  ~HeldPackets() { clear(); }

  bool empty() const { return first_ == nullptr; }
  const Packet& front() const { return *first_; }
  // False: there is no room.
  bool push(ReorderShare& share, uint32_t posn, std::span<const std::byte> payload) noexcept;
  void pop();
  void clear() {
    while (!empty()) pop();
  }

 private:
  ReorderShare* share_ = nullptr;
  Packet* first_ = nullptr;
  Packet* last_ = nullptr;
};

}  // namespace metaroce::core
