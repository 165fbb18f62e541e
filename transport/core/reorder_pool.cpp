#include "transport/core/reorder_pool.hpp"

#include <new>

#include "transport/wire/bytes.hpp"

namespace metaroce::core {

bool HeldPackets::push(ReorderShare& share, uint32_t posn, std::span<const std::byte> payload) noexcept try {
  ReorderPool& pool = share.pool;
  const size_t size = sizeof(Packet) + payload.size();
  if (pool.used_ + size > pool.limit || share.used + size > pool.limit / 4) return false;
  auto* const packet = new (pool.blocks_.allocate(size, alignof(Packet)))
      Packet{nullptr, posn, static_cast<uint32_t>(payload.size())};
  wire::copy(payload, reinterpret_cast<std::byte*>(packet + 1));
  (empty() ? first_ : last_->next) = packet;
  last_ = packet;
  share_ = &share;
  share.used += size;
  pool.used_ += size;
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

void HeldPackets::pop() {
  Packet* const packet = std::exchange(first_, first_->next);
  const size_t size = sizeof(Packet) + packet->size;
  share_->used -= size;
  share_->pool.used_ -= size;
  share_->pool.blocks_.deallocate(packet, size, alignof(Packet));
}

}  // namespace metaroce::core
