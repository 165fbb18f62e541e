// Counts of objects: those that a device allows, and those that keep another from being destroyed.
#pragma once

#include <atomic>
#include <climits>
#include <utility>

#include "provider/refusal.hpp"

namespace metaroce::provider {

using UseCount = std::atomic<int>;

// One unit of a count, for as long as it lives.
class Use {
 public:
  Use() = default;
  explicit Use(UseCount& count, int limit = INT_MAX) : count_(&count) {
    int used = count.load();
    do {
      require(used < limit, ENOMEM, "the device allows only %d of these", limit);
    } while (!count.compare_exchange_weak(used, used + 1));
  }
  Use(Use&& other) noexcept : count_(std::exchange(other.count_, nullptr)) {}
  Use& operator=(Use&& other) noexcept {
    std::swap(count_, other.count_);
    return *this;
  }
  ~Use() {
    if (count_) --*count_;
  }

 private:
  UseCount* count_ = nullptr;
};

}  // namespace metaroce::provider
