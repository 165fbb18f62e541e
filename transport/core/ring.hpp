#pragma once

#include <cstdint>
#include <memory>
#include <utility>

namespace metaroce::core {

// A queue that grows to its busiest size and then allocates no more. Slots are recycled, not
// destroyed, so what an element has allocated serves the next one too.
template <class T>
class Ring {
 public:
  uint32_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T& operator[](uint32_t i) { return slots_[(first_ + i) & (capacity_ - 1)]; }
  const T& operator[](uint32_t i) const { return slots_[(first_ + i) & (capacity_ - 1)]; }
  T& front() { return (*this)[0]; }
  const T& front() const { return (*this)[0]; }

  // The slot that `push` adds next, as its last user left it.
  T& spare() {
    reserve(size_ + 1);
    return (*this)[size_];
  }
  T& push() {
    T& slot = spare();
    ++size_;
    return slot;
  }
  void pop() {
    ++first_;
    --size_;
  }
  void clear() { size_ = 0; }

  void reserve(uint32_t count) {
    if (count > capacity_) grow(count);
  }
  // Gives back the memory of an empty ring.
  void trim() {
    if (empty()) *this = {};
  }

 private:
  void grow(uint32_t count) {
    uint32_t capacity = capacity_ == 0 ? 2 : capacity_;
    while (capacity < count) capacity *= 2;
    auto slots = std::make_unique<T[]>(capacity);
    for (uint32_t i = 0; i < capacity_; ++i) slots[i] = std::move((*this)[i]);
    slots_ = std::move(slots);
    capacity_ = capacity;
    first_ = 0;
  }

  std::unique_ptr<T[]> slots_;
  uint32_t capacity_ = 0;
  uint32_t first_ = 0;
  uint32_t size_ = 0;
};

}  // namespace metaroce::core
