#include "tools/sim/program.hpp"

#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <utility>

namespace metaroce::sim {
namespace {

using core::Access;

bool starts_in(std::span<const std::byte> range, const std::byte* start) {
  return std::less_equal<>()(range.data(), start) && std::less<>()(start, range.data() + range.size());
}

// Addresses for the longest message. They are never touched, and so take no memory.
std::span<std::byte> blank() {
  constexpr size_t size = core::max_message_size;
  static auto* const start = static_cast<std::byte*>(std::malloc(size));
  return {start, size};
}

}  // namespace

Region& Regions::add(size_t size) {
  return regions_.emplace_back(
      Region{.key = static_cast<uint32_t>(regions_.size() + 1), .bytes = std::vector<std::byte>(size)});
}

std::byte* Regions::find(uint32_t key, uint64_t address, uint64_t length, Access access) {
  granted_ = {};
  found_ = region_of(key);
  if (found_ == nullptr || (found_->rights >> static_cast<unsigned>(access) & 1) == 0) return nullptr;
  const uint64_t offset = address - Region::address;
  if (offset > found_->bytes.size() || length > found_->bytes.size() - offset) return nullptr;
  granted_ = std::span(found_->bytes).subspan(offset, length);
  is_writable_ = access != Access::local_read && access != Access::remote_read;
  return granted_.data();
}

bool Regions::copy(std::byte* to, const std::byte* from, size_t size) {
  if (size == 0) return true;
  const bool is_store = starts_in(granted_, to);
  const std::byte* const start = is_store ? to : from;
  if (!starts_in(granted_, start) || !starts_in(granted_, start + size - 1) || (is_store && !is_writable_)) {
    throw std::logic_error("the core touched memory that no key gave it");
  }
  if (!found_->is_mapped) return false;
  std::memcpy(to, from, size);
  if (is_store) found_->stored += size;
  if (is_store && found_->on_store) found_->on_store(to - found_->bytes.data(), size);
  return true;
}

bool Regions::invalidate(uint32_t key) {
  Region* const region = region_of(key);
  return region != nullptr && std::exchange(region->rights, 0) != 0;
}

std::optional<uint64_t> Program::atomic(core::Operation operation, std::byte* target, uint64_t operand,
                                        uint64_t compare) {
  uint64_t original = 0;
  if (!copy(reinterpret_cast<std::byte*>(&original), target, sizeof original)) return std::nullopt;
  const uint64_t swapped = original == compare ? operand : original;
  const uint64_t value = operation == core::Operation::fetch_add ? original + operand : swapped;
  copy(target, reinterpret_cast<const std::byte*>(&value), sizeof value);
  return original;
}

bool Program::draw(core::ReceiveWork& work, uint32_t needed) {
  if (shared_receives->size() < needed) return false;
  work = shared_receives->front();
  shared_receives->pop_front();
  return true;
}

std::byte* BlankProgram::find(uint32_t, uint64_t address, uint64_t length, Access) {
  return address <= blank().size() && length <= blank().size() - address ? &blank()[address] : nullptr;
}

bool BlankProgram::copy(std::byte* to, const std::byte*, size_t size) {
  if (!starts_in(blank(), to)) std::memset(to, 0, size);
  return true;
}

}  // namespace metaroce::sim
