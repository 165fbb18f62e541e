#include "transport/metaroce/write_order.hpp"

#include <algorithm>
#include <cstring>

namespace metaroce::protocol {

bool WriteOrder::place(uint32_t index, std::byte* target, uint32_t posn, wire::Bytes payload,
                       bool is_first_in_line) {
  Inbound& message = messages_[index];
  const uint64_t offset = cut_.offset_of(posn);
  const uint32_t length = message.facts.reth.length;
  if (message.tail.empty()) {
    if (is_first_in_line && offset == message.facts.stored) {
      const size_t body =
          std::min<size_t>(payload.size(), std::max<uint64_t>(length - offset, tail_size) - tail_size);
      message.facts.stored += payload.size();
      return store(index, target + offset, payload.first(body), &Memory::copy) &&
             store(index, target + offset + body, payload.subspan(body), &Memory::copy_rising);
    }
    message.tail.resize(std::min(length - message.facts.stored, tail_size));
    message.facts.target = reinterpret_cast<uintptr_t>(target);
    if (body_size(message) != 0) ++open_bodies_;
  }
  const uint64_t body = body_size(message);
  const size_t now = offset < body ? std::min<size_t>(payload.size(), body - offset) : 0;
  if (!store(index, target + offset, payload.first(now), &Memory::copy)) return false;

  const wire::Bytes later = payload.subspan(now);
  if (later.empty()) return true;
  std::byte* const held = &message.tail[offset + now - body];
  // This packet may be acknowledged before its tail is stored, so learn now whether the memory is there.
  if (!memory_.copy(held, target + offset + now + later.size() - 1, 1)) return false;
  std::memcpy(held, later.data(), later.size());
  return true;
}

bool WriteOrder::store_tail(uint32_t index) {
  Inbound& message = messages_[index];
  if (message.tail.empty()) return true;
  const wire::Reth& reth = message.facts.reth;
  const uint32_t body = body_size(message);
  if (body != 0) --open_bodies_;
  std::byte* const target = memory_.find(reth.key, reth.address, reth.length, Access::remote_write);
  return target != nullptr && store(index, target + body, message.tail, &Memory::copy_rising);
}

// Copies, but for the bytes that a later message has placed.
bool WriteOrder::store(uint32_t index, std::byte* to, wire::Bytes bytes, Copy copy) {
  while (!bytes.empty()) {
    // The longest start of `bytes` that is all overwritten or all not.
    const auto start = reinterpret_cast<uintptr_t>(to);
    size_t size = bytes.size();
    bool overwritten = false;
    for (uint32_t i = index + 1; open_bodies_ != 0 && !overwritten && i < messages_.size(); ++i) {
      const Inbound& later = messages_[i];
      if (later.tail.empty()) continue;
      const uintptr_t target = later.facts.target;
      if (start < target) {
        size = std::min<size_t>(size, target - start);
      } else if (const uint64_t offset = start - target; offset < body_size(later)) {
        const uint64_t posn = offset / cut_.mtu;
        size = std::min<size_t>(size, std::min<uint64_t>((posn + 1) * cut_.mtu, body_size(later)) - offset);
        overwritten = later.arrivals.has(posn);
      }
    }
    if (!overwritten && !(memory_.*copy)(to, bytes.data(), size)) return false;
    to += size;
    bytes = bytes.subspan(size);
  }
  return true;
}

}  // namespace metaroce::protocol
