#include "transport/nic/srq.hpp"

#include <algorithm>
#include <cerrno>

#include "transport/nic/adapter.hpp"
#include "transport/nic/translate.hpp"

namespace metaroce::nic {

int Srq::post(ibv_recv_wr* list, ibv_recv_wr** bad) {
  std::unique_lock lock(mutex_);
  const int error = post_each(list, bad, [&](const ibv_recv_wr& request) {
    if (request.num_sge < 0 || static_cast<uint32_t>(request.num_sge) > attr_.max_sge)
      return os::refuse(EINVAL, "num_sge is %d, and max_sge %u", request.num_sge, attr_.max_sge);
    if (queue_.size() >= attr_.max_wr) return os::refuse(ENOMEM, "it is full with %u requests", attr_.max_wr);
    translate(request, 0, queue_.spare());
    queue_.push();
    return 0;
  });

  // No more are woken than there are receives for (§4.10.1). The others try again after their backoff.
  for (size_t woken = queue_.size(); woken != 0 && !starved_.empty(); --woken) {
    // By turns, so that the lowest numbers are not always first.
    const auto next = starved_.upper_bound(last_woken_);
    const uint32_t qp = last_woken_ =
        starved_.extract(next != starved_.end() ? next : starved_.begin()).value();
    lock.unlock();
    try {
      nic.adapter->offer_receive(qp);
    } catch (const std::bad_alloc&) {
      return error;
    }
    lock.lock();
  }
  return error;
}

int Srq::modify(const ibv_srq_attr& attr, int mask) {
  const std::lock_guard lock(mutex_);
  ibv_srq_attr next = attr_;
  if ((mask & IBV_SRQ_MAX_WR) != 0) next.max_wr = attr.max_wr;
  if ((mask & IBV_SRQ_LIMIT) != 0) next.srq_limit = attr.srq_limit;
  if (next.max_wr < queue_.size() || next.srq_limit > next.max_wr)
    return os::refuse(EINVAL, "max_wr is under srq_limit or the %u requests that it holds", queue_.size());
  attr_ = next;
  return 0;
}

ibv_srq_attr Srq::query() {
  const std::lock_guard lock(mutex_);
  return attr_;
}

bool Srq::draw(core::ReceiveWork& work, uint32_t needed, uint32_t qp) {
  const std::lock_guard lock(mutex_);
  if (queue_.size() < needed) {
    starved_.insert(qp);
    return false;
  }
  take_oldest(work);
  return true;
}

std::optional<uint64_t> Srq::draw_if_fits(core::ReceiveWork& work, uint64_t length) {
  const std::lock_guard lock(mutex_);
  if (queue_.empty()) return std::nullopt;
  const uint64_t room = queue_.front().list.length();
  if (room >= length) take_oldest(work);
  return room;
}

void Srq::take_oldest(core::ReceiveWork& work) {
  std::swap(work, queue_.front());
  queue_.pop();
  if (queue_.size() < attr_.srq_limit) {
    attr_.srq_limit = 0;
    nic.raise(IBV_EVENT_SRQ_LIMIT_REACHED, cookie_);
  }
}

}  // namespace metaroce::nic
