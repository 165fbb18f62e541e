#include "transport/core/host.hpp"

#include <algorithm>

namespace metaroce::core {
namespace {

// Calls `move(memory, done, size)` for each piece of a list that a range covers.
template <class Move>
bool walk(Memory& memory, const ScatterList& list, uint64_t offset, size_t size, Access access, Move move) {
  for (size_t i = 0, done = 0; done < size; ++i) {
    const Segment& segment = list[i];
    if (offset >= segment.length) {
      offset -= segment.length;
      continue;
    }
    const size_t piece = std::min<size_t>(segment.length - offset, size - done);
    std::byte* const start = memory.find(segment.key, segment.address, segment.length, access);
    if (start == nullptr || !move(start + offset, done, piece)) return false;
    done += piece;
    offset = 0;
  }
  return true;
}

}  // namespace

bool Memory::gather(const ScatterList& list, uint64_t offset, std::span<std::byte> bytes) {
  return walk(*this, list, offset, bytes.size(), Access::local_read,
              [&](std::byte* from, size_t done, size_t size) { return copy(&bytes[done], from, size); });
}

bool Memory::scatter(const ScatterList& list, uint64_t offset, wire::Bytes bytes) {
  return walk(*this, list, offset, bytes.size(), Access::local_write,
              [&](std::byte* to, size_t done, size_t size) { return copy(to, &bytes[done], size); });
}

}  // namespace metaroce::core
