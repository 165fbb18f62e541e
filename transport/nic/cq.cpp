#include "transport/nic/cq.hpp"

#include <algorithm>
#include <bit>
#include <cerrno>

#include "transport/nic/adapter.hpp"

namespace metaroce::nic {

constexpr auto relaxed = std::memory_order_relaxed;

// The entries are left untouched, so a deep CQ costs only the memory that it uses.
Cq::Cq(metaroce_shim_nic& nic, uint32_t depth, bool timestamps, void* cookie)
    : metaroce_shim_cq(nic),
      cookie_(cookie),
      timestamps_(timestamps),
      entries_(std::make_unique_for_overwrite<Entry[]>(depth + 1)),
      depth_(depth) {
  entries_[0] = {};
}

bool Cq::push(const ibv_wc& completion, Occupancy& queue, bool solicited) {
  const std::lock_guard lock(mutex_);
  const uint32_t size = size_.load(relaxed);
  if (size == depth_ || is_overrun_.load(relaxed)) {
    if (!is_overrun_.exchange(true)) nic.raise(IBV_EVENT_CQ_ERR, cookie_);
    --queue.used;
    return false;
  }
  const uint32_t index = free_ != 0 ? std::exchange(free_, entries_[free_].next) : touched_++;
  const uint32_t last = std::exchange(entries_[0].previous, index);
  const uint64_t timestamp = timestamps_ ? now().time_since_epoch().count() : 0;
  entries_[index] = {completion, timestamp, &queue, last, 0, std::exchange(queue.latest, index)};
  entries_[last].next = index;
  ++queue.completions;
  size_.store(size + 1, relaxed);

  const Armed armed = armed_.load(relaxed);
  if (armed == Armed::any ||
      (armed == Armed::solicited && (solicited || completion.status != IBV_WC_SUCCESS))) {
    armed_.store(Armed::no, relaxed);
    nic.events.completion(cookie_);
  }
  return true;
}

int Cq::poll(int count, ibv_wc* completions, uint64_t* timestamps) {
  if (Worker* const worker = home(); worker != nullptr && size_.load(relaxed) == 0) {
    worker->poll(size_, armed_.load(relaxed) != Armed::no);
  }
  if (size_.load(relaxed) != 0) return take(count, completions, timestamps);
  return is_overrun_.load(relaxed) ? -EOVERFLOW : 0;
}

void Cq::release(uint32_t index) {
  Entry& entry = entries_[index];
  entries_[entry.previous].next = entry.next;
  entries_[entry.next].previous = entry.previous;
  entry.next = std::exchange(free_, index);
  --entry.queue->completions;
}

int Cq::take(int count, ibv_wc* completions, uint64_t* timestamps) {
  const std::lock_guard lock(mutex_);
  const uint32_t size = size_.load(relaxed);
  const uint32_t taken = std::min<uint32_t>(std::max(count, 0), size);
  for (uint32_t i = 0; i < taken; ++i) {
    const uint32_t index = entries_[0].next;
    const Entry& entry = entries_[index];
    completions[i] = entry.completion;
    if (timestamps != nullptr) timestamps[i] = entry.timestamp;
    entry.queue->used.fetch_sub(1, relaxed);
    release(index);
  }
  size_.store(size - taken, relaxed);
  return static_cast<int>(taken);
}

void Cq::arm(bool solicited_only) {
  {
    const std::lock_guard lock(mutex_);
    armed_ = std::max(armed_.load(), solicited_only ? Armed::solicited : Armed::any);
  }
  for (uint64_t workers = workers_; workers != 0; workers &= workers - 1) {
    nic.adapter->worker(std::countr_zero(workers)).hand_back();
  }
}

int Cq::resize(uint32_t depth) {
  const std::lock_guard lock(mutex_);
  if (depth < size_) return os::refuse(EINVAL, "it holds %u completions", size_.load());
  auto entries = std::make_unique_for_overwrite<Entry[]>(std::max(depth + 1, touched_));
  std::copy_n(entries_.get(), touched_, entries.get());
  entries_ = std::move(entries);
  depth_ = depth;
  return 0;
}

void Cq::attach(Worker& worker) {
  workers_ |= uint64_t{1} << worker.index();
  offer_home(worker);
}

void Cq::offer_home(Worker& worker) {
  Worker* none = nullptr;
  home_.compare_exchange_strong(none, &worker);
}

void Cq::purge(Occupancy& queue) {
  const std::lock_guard lock(mutex_);
  size_ -= queue.completions;
  while (queue.completions != 0)
    release(std::exchange(queue.latest, entries_[queue.latest].previous_of_queue));
}

}  // namespace metaroce::nic
