#include "backends/verbs/send_queue.hpp"

#include <algorithm>
#include <atomic>
#include <span>
#include <utility>

#include "backends/verbs/nic.hpp"

namespace metaroce::verbs {
namespace {

// The `wr_id` that the NIC gets. A failed completion has no opcode, so only a signature tells it from a
// receive's. The generation tells it from what a QP of the same number left behind.
//   signature (32 bits) | generation (12) | slot (19) | is the body of a split write (1)
constexpr uint64_t signature = 0xB5E7'D00D;
constexpr int generation_shift = 20;
constexpr uint64_t slot_and_body = (1 << generation_shift) - 1;
constexpr uint64_t body_bit = 1;

uint64_t new_mark() {
  static constinit std::atomic<uint32_t> generation;
  return signature << 32 | generation++ << generation_shift;
}

std::span<const ibv_sge> segments_of(const ibv_send_wr& request) {
  return {request.sg_list, static_cast<size_t>(request.num_sge)};
}

uint64_t length_of(const ibv_send_wr& request) {
  uint64_t length = 0;
  for (const ibv_sge& segment : segments_of(request)) length += segment.length;
  return length;
}

}  // namespace

ibv_qp* create_driver_qp(ibv_qp_init_attr_ex attr, ibv_pd* pd, uint32_t source_qpn) {
  attr.qp_type = IBV_QPT_DRIVER;
  attr.comp_mask = IBV_QP_INIT_ATTR_PD;
  attr.pd = pd;
  if (source_qpn != 0) {
    attr.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
    attr.create_flags = IBV_QP_CREATE_SOURCE_QPN;
    attr.source_qpn = source_qpn;
  }
  return ibv_create_qp_ex(pd->context, &attr);
}

SendQueue::SendQueue(ibv_qp* qp, const ibv_qp_cap& cap, bool signal_all)
    : qp_(qp),
      cap_(cap),
      forced_flags_(signal_all ? IBV_SEND_SIGNALED : 0),
      slots_(cap.max_send_wr),
      mark_(new_mark()) {}

// All that the NIC could refuse but for the QP's state, so that it never takes half a write or half a batch.
int SendQueue::check(const ibv_send_wr& request, uint32_t ahead) const {
  if (request.num_sge < 0 || std::cmp_greater(request.num_sge, cap_.max_send_sge)) return EINVAL;
  switch (request.opcode) {
    case IBV_WR_SEND:
    case IBV_WR_SEND_WITH_IMM:
    case IBV_WR_SEND_WITH_INV:
    case IBV_WR_RDMA_WRITE:
    case IBV_WR_RDMA_WRITE_WITH_IMM:
      if ((request.send_flags & IBV_SEND_INLINE) && length_of(request) > cap_.max_inline_data) return EINVAL;
      break;
    case IBV_WR_RDMA_READ:
    case IBV_WR_DRIVER1:
    case IBV_WR_ATOMIC_CMP_AND_SWP:
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
      break;
    default:
      return EINVAL;
  }
  return used_ + ahead < slots_.size() ? 0 : ENOMEM;
}

int SendQueue::post(ibv_send_wr* list, ibv_send_wr** bad, bool all_or_none) {
  const std::lock_guard lock(mutex_);
  int error = 0;
  uint32_t count = 0;
  size_t segments = 0;
  for (ibv_send_wr* each = list; each != nullptr && (error = check(*each, count)) == 0; each = each->next) {
    ++count;
    segments += each->num_sge + 1;
  }
  if (error != 0 && all_or_none) count = 0;
  staged_.clear();
  segments_.clear();
  try {
    staged_.reserve(size_t{count} * pieces);
    segments_.reserve(segments);
  } catch (const std::bad_alloc&) {
    error = ENOMEM;
    count = 0;
  }

  const ibv_send_wr* request = list;
  for (uint32_t i = 0; i < count; ++i, request = request->next) {
    stage(*request, (oldest_ + used_ + i) % slots_.size());
  }
  for (size_t i = 1; i < staged_.size(); ++i) staged_[i - 1].next = &staged_[i];
  ibv_send_wr* refused = staged_.data();
  if (const int refusal = count == 0 ? 0 : ibv_post_send(qp_, staged_.data(), &refused)) {
    error = refusal;
    count = std::count_if(staged_.data(), refused, [](const auto& each) { return !(each.wr_id & body_bit); });
    fences_.assume_the_worst();
  }
  used_ += count;

  if (error == 0) return 0;
  while (count-- != 0) list = list->next;
  if (bad != nullptr) *bad = list;
  return error;
}

void SendQueue::stage(const ibv_send_wr& request, uint32_t slot) {
  const uint64_t length = length_of(request);
  slots_[slot] = {request.wr_id, static_cast<uint32_t>(length)};
  const Fences::Plan plan = is_strict_ ? fences_.plan(request, length) : Fences::Plan{};

  ibv_send_wr& first = staged_.emplace_back(request);
  first.next = nullptr;
  first.wr_id = mark_ | slot << 1;
  first.send_flags = (request.send_flags & ~METAROCE_SHIM_COMPLETION_FENCE) | forced_flags_;
  if (plan.fence) first.send_flags |= IBV_SEND_FENCE;
  if (plan.tail == 0) return;

  ibv_send_wr& tail = staged_.emplace_back(first);
  tail.send_flags |= IBV_SEND_FENCE;
  narrow(tail, length - plan.tail, length);
  first.wr_id |= body_bit;
  first.send_flags &= ~IBV_SEND_SIGNALED;
  narrow(first, 0, length - plan.tail);
}

// Leaves the write with only these of its bytes.
void SendQueue::narrow(ibv_send_wr& write, uint64_t begin, uint64_t end) {
  const size_t start = segments_.size();
  uint64_t offset = 0;
  for (const ibv_sge& segment : segments_of(write)) {
    const uint64_t from = std::max(offset, begin), to = std::min(offset + segment.length, end);
    if (from < to) {
      segments_.push_back({segment.addr + from - offset, static_cast<uint32_t>(to - from), segment.lkey});
    }
    offset += segment.length;
  }
  write.sg_list = &segments_[start];
  write.num_sge = static_cast<int>(segments_.size() - start);
  write.wr.rdma.remote_addr += begin;
}

bool SendQueue::is_send(const ibv_wc& completion) {
  return completion.status == IBV_WC_SUCCESS ? (completion.opcode & IBV_WC_RECV) == 0
                                             : completion.wr_id >> 32 == signature;
}

bool SendQueue::translate(ibv_wc& completion) {
  const std::lock_guard lock(mutex_);
  const uint32_t slot = (completion.wr_id & slot_and_body) >> 1;
  if ((completion.wr_id & ~slot_and_body) != mark_ || slot >= slots_.size()) return false;
  // A body completes only if it fails. Its tail is then flushed, and tells of the failure in its place.
  if ((completion.wr_id & body_bit) != 0) {
    failed_body_ = completion;
    return false;
  }
  if (failed_body_) completion = *std::exchange(failed_body_, std::nullopt);
  completion.wr_id = slots_[slot].id;
  completion.byte_len = slots_[slot].length;

  // The unsignalled requests before it are complete too.
  const uint32_t depth = slots_.size();
  used_ -= std::min(used_, (slot + depth - oldest_) % depth + 1);
  oldest_ = (slot + 1) % depth;
  return true;
}

void SendQueue::set_strict(bool is_strict) {
  const std::lock_guard lock(mutex_);
  is_strict_ = is_strict;
}

void SendQueue::reset() {
  const std::lock_guard lock(mutex_);
  fences_ = {};
  oldest_ = used_ = 0;
  mark_ = new_mark();
  failed_body_.reset();
}

}  // namespace metaroce::verbs
