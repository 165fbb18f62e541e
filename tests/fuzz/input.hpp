// What each fuzzer is made of. It defines `run`, which throws or crashes to fail.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <span>
#include <stdexcept>

namespace metaroce::fuzz {

inline void expect(bool holds, const char* otherwise) {
  if (!holds) throw std::logic_error(otherwise);
}

// The fuzzer's bytes, read as choices. Past their end all are 0, which is always the tamest choice.
class Input {
 public:
  explicit Input(std::span<const std::byte> bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }

  // Fewer, at the end.
  std::span<const std::byte> bytes(size_t count = SIZE_MAX) {
    const auto taken = rest_.first(std::min(count, rest_.size()));
    rest_ = rest_.subspan(taken.size());
    return taken;
  }

  template <class T>
  T take() {
    T value{};
    std::ranges::copy(bytes(sizeof value), reinterpret_cast<std::byte*>(&value));
    return value;
  }

  uint8_t byte() { return take<uint8_t>(); }
  bool flag() { return byte() % 2 != 0; }
  bool rarely() { return byte() % 16 == 15; }
  size_t below(size_t limit) { return (limit <= 256 ? byte() : take<uint16_t>()) % limit; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  // Adds to a few of the first 256 bytes. Small changes get past the first checks, and so reach furthest.
  void garble(std::span<std::byte> target) {
    for (size_t changes = 1 + below(3); changes != 0 && !target.empty(); --changes) {
      std::byte& each = target[byte() % target.size()];
      each = static_cast<std::byte>(static_cast<uint8_t>(each) + byte());
    }
  }

 private:
  std::span<const std::byte> rest_;
};

void run(Input input);

}  // namespace metaroce::fuzz
