#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "transport/nic/nic.hpp"

namespace metaroce::nic {

class Worker;

// How many entries of a work queue are in use. As on hardware, a completion holds its entry until it is
// polled, so a program cannot overrun a CQ that is as deep as its queues.
using Occupancy = std::atomic<uint32_t>;

class Cq final : public metaroce_shim_cq {
 public:
  Cq(metaroce_shim_nic& nic, uint32_t depth, bool timestamps, void* cookie);

  // False: the CQ is overrun, and the completion lost (§5.3.5).
  bool push(const ibv_wc& completion, Occupancy& queue, bool solicited);
  // Does the engine's work itself while there is nothing to take.
  int poll(int count, ibv_wc* completions, uint64_t* timestamps);
  void arm(bool solicited_only);
  int resize(uint32_t depth);

  // A QP on this worker completes here.
  void attach(const Worker& worker);
  // Discards the completions of a work queue.
  void purge(const Occupancy& queue);

 private:
  struct Entry {
    ibv_wc completion;
    uint64_t timestamp;
    Occupancy* queue;
  };
  enum class Armed : uint8_t { no, solicited, any };

  Entry& at(uint32_t i) { return entries_[first_ + i < depth_ ? first_ + i : first_ + i - depth_]; }
  int take(int count, ibv_wc* completions, uint64_t* timestamps);

  void* const cookie_;
  const bool timestamps_;
  std::atomic<uint64_t> workers_{0};  // One bit each.
  std::atomic<Armed> armed_{Armed::no};

  std::mutex mutex_;
  std::unique_ptr<Entry[]> entries_;
  uint32_t depth_;
  uint32_t first_ = 0;
  std::atomic<uint32_t> size_{0};
  std::atomic<bool> is_overrun_{false};
};

}  // namespace metaroce::nic
