#include "transport/nic/cq.hpp"

#include <algorithm>
#include <bit>
#include <cerrno>

#include "transport/nic/engine.hpp"

namespace metaroce::nic {

constexpr auto relaxed = std::memory_order_relaxed;

// The entries are left untouched, so a deep CQ costs only the memory that it uses.
Cq::Cq(metaroce_shim_nic& nic, uint32_t depth, bool timestamps, void* cookie)
    : metaroce_shim_cq(nic),
      cookie_(cookie),
      timestamps_(timestamps),
      entries_(std::make_unique_for_overwrite<Entry[]>(depth)),
      depth_(depth) {}

bool Cq::push(const ibv_wc& completion, Occupancy& queue, bool solicited) {
  const std::lock_guard lock(mutex_);
  const uint32_t size = size_.load(relaxed);
  if (size == depth_ || is_overrun_.load(relaxed)) {
    if (!is_overrun_.exchange(true)) nic.raise(IBV_EVENT_CQ_ERR, cookie_);
    --queue;
    return false;
  }
  at(size) = {completion, timestamps_ ? static_cast<uint64_t>(now().time_since_epoch().count()) : 0, &queue};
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
  // Several workers are there to run side by side, which one poller doing their work would undo.
  const uint64_t workers = workers_.load(std::memory_order_acquire);
  if (size_.load(relaxed) == 0 && std::has_single_bit(workers)) {
    nic.engine->worker(std::countr_zero(workers)).poll(size_, armed_.load(relaxed) != Armed::no);
  }
  if (size_.load(relaxed) != 0) return take(count, completions, timestamps);
  return is_overrun_.load(relaxed) ? -EOVERFLOW : 0;
}

int Cq::take(int count, ibv_wc* completions, uint64_t* timestamps) {
  const std::lock_guard lock(mutex_);
  const uint32_t size = size_.load(relaxed);
  const uint32_t taken = std::min<uint32_t>(std::max(count, 0), size);
  for (uint32_t i = 0; i < taken; ++i) {
    const Entry& entry = at(i);
    completions[i] = entry.completion;
    if (timestamps != nullptr) timestamps[i] = entry.timestamp;
    entry.queue->fetch_sub(1, relaxed);
  }
  first_ = taken == size ? 0 : &at(taken) - entries_.get();
  size_.store(size - taken, relaxed);
  return static_cast<int>(taken);
}

void Cq::arm(bool solicited_only) {
  {
    const std::lock_guard lock(mutex_);
    armed_ = std::max(armed_.load(), solicited_only ? Armed::solicited : Armed::any);
  }
  for (uint64_t workers = workers_; workers != 0; workers &= workers - 1) {
    nic.engine->worker(std::countr_zero(workers)).hand_back();
  }
}

int Cq::resize(uint32_t depth) {
  auto entries = std::make_unique_for_overwrite<Entry[]>(depth);
  const std::lock_guard lock(mutex_);
  if (depth < size_) return EINVAL;
  for (uint32_t i = 0; i < size_; ++i) entries[i] = at(i);
  entries_ = std::move(entries);
  depth_ = depth;
  first_ = 0;
  return 0;
}

void Cq::attach(const Worker& worker) { workers_ |= uint64_t{1} << worker.index(); }

void Cq::purge(const Occupancy& queue) {
  const std::lock_guard lock(mutex_);
  uint32_t kept = 0;
  for (uint32_t i = 0; i < size_; ++i) {
    if (at(i).queue != &queue) at(kept++) = at(i);
  }
  size_ = kept;
}

}  // namespace metaroce::nic
