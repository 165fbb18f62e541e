#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "transport/nic/nic.hpp"

namespace metaroce::nic {

class Worker;

// How many entries of a work queue are in use. As on hardware, a completion holds its entry until it is
// polled, so a program cannot overrun a CQ that is as deep as its queues.
struct Occupancy {
  std::atomic<uint32_t> used{0};
  // The CQ's own: how many of the queue's completions it holds, and where the latest is.
  uint32_t completions = 0;
  uint32_t latest = 0;
};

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
  void attach(Worker& worker);
  // The worker whose work `poll` does: the first that was offered.
  Worker* home() const { return home_.load(std::memory_order_acquire); }
  void offer_home(Worker& worker);
  // Discards the completions of a work queue.
  void purge(Occupancy& queue);

 private:
  // They form a list, so that a destroyed QP's can be taken out without moving the others.
  struct Entry {
    ibv_wc completion;
    uint64_t timestamp;
    Occupancy* queue;
    uint32_t previous;
    uint32_t next;  // Of a free entry, the next free one.
    uint32_t previous_of_queue;
  };
  enum class Armed : uint8_t { no, solicited, any };

  void release(uint32_t index);
  int take(int count, ibv_wc* completions, uint64_t* timestamps);

  void* const cookie_;
  const bool timestamps_;
  std::atomic<uint64_t> workers_{0};  // One bit each.
  std::atomic<Worker*> home_{nullptr};
  std::atomic<Armed> armed_{Armed::no};

  std::mutex mutex_;
  std::unique_ptr<Entry[]> entries_;
  uint32_t depth_;
  uint32_t touched_ = 1;  // Entry 0 joins the two ends of the list.
  uint32_t free_ = 0;
  std::atomic<uint32_t> size_{0};
  std::atomic<bool> is_overrun_{false};
};

}  // namespace metaroce::nic
