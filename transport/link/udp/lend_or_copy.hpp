// Whether large batches are cheaper to lend or to copy. Lending wins where the kernel clears each page that
// it allocates, and can lose elsewhere. So now and then both are timed.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace metaroce::link {

class LendOrCopy {
 public:
  // In batches. A trial of each way ends the period, and only its second half counts.
  static constexpr uint32_t period = 16384, trial = 256;

  // These three are about the next batch.
  bool lends() const { return left_ > 2 * trial ? prefers_lending_ : (left_ > trial) == prefers_lending_; }
  bool is_timed() const { return left_ <= 2 * trial && (left_ - 1) % trial < costs_.size(); }
  void count(float nanoseconds_a_byte) {
    if (is_timed()) costs_[(left_ - 1) % trial] = nanoseconds_a_byte;
    --left_;
    if (left_ == trial) usual_cost_ = median();
    if (left_ != 0) return;
    if (median() < usual_cost_ * 0.95F) prefers_lending_ = !prefers_lending_;
    left_ = period;
  }

 private:
  float median() {
    std::ranges::nth_element(costs_, costs_.begin() + costs_.size() / 2);
    return costs_[costs_.size() / 2];
  }

  uint32_t left_ = period / 8;
  bool prefers_lending_ = true;
  float usual_cost_ = 0;
  std::array<float, trial / 2> costs_{};
};

}  // namespace metaroce::link
