#include "transport/core/memory.hpp"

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

bool Memory::fill(const Unsealed& unsealed, const std::byte* from) {
  if (!copy(unsealed.payload.data(), from, unsealed.payload.size())) return false;
  unsealed.seal();
  return true;
}

bool Memory::gather(const ScatterList& list, uint64_t offset, const Unsealed& unsealed) {
  bool is_sealed = false;
  const auto move = [&](std::byte* from, size_t done, size_t size) {
    is_sealed = size == unsealed.payload.size();
    return is_sealed ? fill(unsealed, from) : copy(&unsealed.payload[done], from, size);
  };
  if (!walk(*this, list, offset, unsealed.payload.size(), Access::local_read, move)) return false;
  if (!is_sealed) unsealed.seal();
  return true;
}

bool Memory::scatter(const ScatterList& list, uint64_t offset, wire::Bytes bytes, Access access) {
  return walk(*this, list, offset, bytes.size(), access,
              [&](std::byte* to, size_t done, size_t size) { return copy(to, &bytes[done], size); });
}

}  // namespace metaroce::core
