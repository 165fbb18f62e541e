#include "tools/bench/collectives/exercise.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

namespace metaroce::collectives {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::array<std::string_view, 4> names{"allreduce", "alltoall", "allgather", "broadcast"};

// Waits for every rank, and returns the largest of their values.
class Barrier {
 public:
  explicit Barrier(const Group& group)
      : rank_(group.rank), values_(group.size), sum_(group.prepare(Operation::allreduce, {}, values_)) {}

  uint32_t operator()(uint32_t value = 0) {
    std::ranges::fill(values_, 0);
    values_[rank_] = value;
    sum_();
    return std::ranges::max(values_);
  }

 private:
  int rank_;
  std::vector<uint32_t> values_;
  Collective sum_;
};

class Job {
 public:
  Job(const Group& group, const char* text) : group_(group) {
    std::array<char, 16> name{};
    size_t bytes = 0;
    const int fields = std::sscanf(text, "%15[a-z]:%zu:%lf", name.data(), &bytes, &seconds_);
    const auto* const found = std::ranges::find(names, name.data());
    if (fields < 2 || found == names.end() || bytes == 0 || bytes > INT32_MAX) {
      throw std::invalid_argument(std::string("'") + text + "' is not OPERATION:BYTES[:SECONDS]");
    }
    operation_ = static_cast<Operation>(found - names.begin());
    const size_t words = (bytes + 3) / 4;
    share_ = (words + group.size - 1) / group.size;
    const bool in_place = operation_ == Operation::allreduce || operation_ == Operation::broadcast;
    out_.resize(in_place ? words : share_ * group.size);
    in_.resize(in_place ? 0 : operation_ == Operation::allgather ? share_ : out_.size());
  }

  void run(Barrier& barrier) {
    const Collective collective = group_.prepare(operation_, in_, out_);
    double seconds = 0;
    do {
      fill();
      barrier();
      const Clock::time_point start = Clock::now();
      collective();
      seconds += 1e-6 * barrier(std::chrono::ceil<std::chrono::microseconds>(Clock::now() - start).count());
      check();
      ++round_;
    } while (seconds < seconds_);
    barrier();
    if (group_.rank != 0) return;
    std::printf("{\"operation\": \"%s\", \"ranks\": %d, \"bytes\": %zu, \"rounds\": %u, \"seconds\": %g}\n",
                name().c_str(), group_.size, 4 * out_.size(), round_, seconds);
    std::fflush(stdout);
  }

 private:
  std::string name() const { return std::string(names.at(static_cast<size_t>(operation_))); }

  void fill() {
    std::vector<uint32_t>& input = in_.empty() ? out_ : in_;
    for (size_t i = 0; i < input.size(); ++i) input[i] = pattern(group_.rank, round_, i);
  }

  uint32_t expected(size_t i) const {
    if (operation_ == Operation::alltoall)
      return pattern(i / share_, round_, group_.rank * share_ + i % share_);
    if (operation_ == Operation::allgather) return pattern(i / share_, round_, i % share_);
    if (operation_ == Operation::broadcast) return pattern(group_.size - 1, round_, i);
    uint32_t sum = 0;
    for (int rank = 0; rank < group_.size; ++rank) sum += pattern(rank, round_, i);
    return sum;
  }

  void check() const {
    for (size_t i = 0; i < out_.size(); ++i) {
      if (out_[i] == expected(i)) continue;
      throw std::runtime_error(name() + " gave rank " + std::to_string(group_.rank) + " a wrong word " +
                               std::to_string(i) + " in round " + std::to_string(round_));
    }
  }

  const Group& group_;
  Operation operation_;
  double seconds_ = 0;
  size_t share_;  // The words that come from each rank, where they are kept apart.
  uint32_t round_ = 0;
  std::vector<uint32_t> in_, out_;
};

}  // namespace

void exercise(const Group& group, std::span<char*> jobs) {
  Barrier barrier(group);
  for (const char* const job : jobs) Job(group, job).run(barrier);
}

}  // namespace metaroce::collectives
