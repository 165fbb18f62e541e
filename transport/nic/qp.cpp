#include "transport/nic/qp.hpp"

#include <functional>
#include <utility>

#include "shim/names.hpp"
#include "transport/nic/adapter.hpp"
#include "transport/nic/limits.hpp"
#include "transport/nic/translate.hpp"
#include "transport/os/guard.hpp"

namespace metaroce::nic {
namespace {

using core::Access;

constexpr auto relaxed = std::memory_order_relaxed;

Cq& cq_of(metaroce_shim_cq* handle) { return *static_cast<Cq*>(handle); }

}  // namespace

Qp::Qp(const metaroce_shim_qp_init& init, Worker& worker, uint32_t number)
    : metaroce_shim_qp(init.pd->nic),
      init_(init),
      worker_(worker),
      number_(number),
      worker_index_(worker.index()),
      keys_(nic.adapter->keys()) {
  if (nic.adapter->settings().debug) diagnosis_ = std::make_unique<Diagnosis>(number);
  cq_of(init.send_cq).attach(worker);
  cq_of(init.recv_cq).attach(worker);
}

// `ahead` requests of the same list are not yet posted.
int Qp::check(const ibv_send_wr& request, uint32_t ahead) const {
  const auto operation = operation_of(request.opcode);
  if (attr_.qp_state < IBV_QPS_RTS)
    return os::refuse(EINVAL, "QP %#x is in %s, not yet RTS", number_, shim::name_of(attr_.qp_state));
  if (!operation || !allows(request))
    return os::refuse(EINVAL, "QP %#x does not take opcode %d, or its address handle or window is null",
                      number_, request.opcode);
  if (const char* const reason = why_not(*operation)) {
    worker_.shard().log()("QP %#x: a request is refused: %s", number_, reason);
    return os::refuse(EINVAL, "%s", reason);
  }
  const bool has_list = operation != core::Operation::bind && operation != core::Operation::invalidate;
  if (has_list && (request.num_sge < 0 || std::cmp_greater(request.num_sge, init_.cap.max_send_sge)))
    return os::refuse(EINVAL, "num_sge is %d, and max_send_sge %u", request.num_sge, init_.cap.max_send_sge);
  // Not the QP's own limit: NCCL posts more than it has asked for.
  if (is_inline(request) && length_of(request) > max_inline_data)
    return os::refuse(EINVAL, "%lu bytes are too many to go inline", length_of(request));
  if (sends_.used.load(relaxed) + ahead < init_.cap.max_send_wr) return 0;
  return os::refuse(ENOMEM, "the send queue of QP %#x is full with %u requests; poll its CQ", number_,
                    init_.cap.max_send_wr);
}

int Qp::post_send(ibv_send_wr* list, ibv_send_wr** bad, bool all_or_none) {
  const auto lock = worker_.lock();
  if (all_or_none) {
    uint32_t ahead = 0;
    if (const int error =
            post_each(list, bad, [&](const ibv_send_wr& request) { return check(request, ahead++); })) {
      return error;
    }
  }
  worker_.begin_post();
  const int error = post_each(list, bad, [&](const ibv_send_wr& request) {
    const int refusal = check(request, 0);
    if (refusal == 0) submit(request);
    return refusal;
  });
  worker_.end_post();
  return error;
}

void Qp::prepare(const ibv_send_wr& request, core::SendWork& work) {
  translate(request, work);
  work.request.signaled |= init_.signal_all != 0;
  if (diagnosis_) diagnosis_->posted(work);
  sends_.used.fetch_add(1, relaxed);
  worker_.count_post(work.list.length() + work.inline_data.size());
}

int Qp::post_recv(ibv_recv_wr* list, unsigned flags, ibv_recv_wr** bad) {
  const auto lock = worker_.lock();
  const int error = post_each(list, bad, [&](const ibv_recv_wr& request) {
    if (init_.srq != nullptr) return os::refuse(EINVAL, "QP %#x takes its receives from an SRQ", number_);
    if (attr_.qp_state == IBV_QPS_RESET) return os::refuse(EINVAL, "QP %#x is in RESET", number_);
    if (request.num_sge < 0 || std::cmp_greater(request.num_sge, init_.cap.max_recv_sge))
      return os::refuse(EINVAL, "num_sge is %d, and max_recv_sge %u", request.num_sge,
                        init_.cap.max_recv_sge);
    if (receives_.used.load(relaxed) >= init_.cap.max_recv_wr)
      return os::refuse(ENOMEM, "the receive queue of QP %#x is full with %u requests", number_,
                        init_.cap.max_recv_wr);
    submit(request, flags);
    receives_.used.fetch_add(1, relaxed);
    return 0;
  });
  worker_.finish_call();
  return error;
}

ibv_qp_attr Qp::query() const {
  const auto lock = worker_.lock();
  return attr_;
}

void Qp::wipe() {
  cq_of(init_.send_cq).purge(sends_);
  cq_of(init_.recv_cq).purge(receives_);
  sends_.used = receives_.used = 0;
  attr_ = {};
  has_lost_completion_ = false;
  if (diagnosis_) diagnosis_->forget();
}

std::byte* Qp::find(uint32_t key, uint64_t address, uint64_t length, Access access) {
  const unsigned needed = access == Access::remote_read     ? IBV_ACCESS_REMOTE_READ
                          : access == Access::remote_write  ? IBV_ACCESS_REMOTE_WRITE
                          : access == Access::remote_atomic ? IBV_ACCESS_REMOTE_ATOMIC
                                                            : 0;
  asked_ = {asker(), key, access, address, length};
  if ((attr_.qp_access_flags & needed) != needed) {
    os::refuse(0, "the QP's qp_access_flags lack %s", name_of_right(access));
    if (const os::Cause cause = os::take_cause(); diagnosis_) diagnosis_->refused(asked_, cause);
    return found_ = nullptr;
  }
  // A shared queue's buffers belong to its own PD.
  if (access == Access::receive && init_.srq != nullptr)
    asked_.asker.pd = &static_cast<Srq*>(init_.srq)->pd();
  // A peer's request is refused as a whole, before any of it is carried out.
  found_ = keys_.with_memory(asked_, {0, needed != 0 ? length : 0}, std::identity());
  if (found_ == nullptr && diagnosis_) diagnosis_->refused(asked_, keys_.explain(asked_));
  return found_;
}

// Another thread may have revoked the key since `find`, or unmapped the memory.
template <class Touch>
bool Qp::touch_found(const std::byte* start, size_t size, Touch touch) {
  const bool touched = keys_.with_memory(
      asked_, {offset_of(start), size}, [&](const std::byte* memory) { return memory == found_ && touch(); });
  if (!touched && diagnosis_) diagnosis_->refused(asked_, keys_.explain(asked_));
  return touched;
}

bool Qp::copy(std::byte* to, const std::byte* from, size_t size) {
  return size == 0 || touch_found(offset_of(to) < asked_.length ? to : from, size,
                                  [&] { return os::guard::copy(to, from, size); });
}

bool Qp::fill(const core::Unsealed& unsealed, const std::byte* from) {
  return touch_found(from, unsealed.payload.size(),
                     [&] { return os::guard::run([&] { unsealed.fill(from); }); });
}

bool Qp::copy_rising(std::byte* to, const std::byte* from, size_t size) {
  return touch_found(to, size, [&] { return os::guard::copy_rising(to, from, size); });
}

std::optional<uint64_t> Qp::atomic(core::Operation operation, std::byte* target, uint64_t operand,
                                   uint64_t compare) {
  std::optional<uint64_t> original;
  touch_found(target, sizeof operand, [&] {
    original = operation == core::Operation::fetch_add ? os::guard::fetch_add(target, operand)
                                                       : os::guard::compare_swap(target, compare, operand);
    return true;
  });
  return original;
}

bool Qp::bind(const core::Binding& binding) { return keys_.bind(asker(), binding); }

bool Qp::invalidate(uint32_t key) { return keys_.invalidate(asker(), key); }

void Qp::complete(const core::Completion& completion) {
  if (!completion.signaled && completion.status == core::Status::success) {
    if (diagnosis_) diagnosis_->completed(completion);
    sends_.used.fetch_sub(1, relaxed);
    return;
  }
  ibv_wc wc = translate(completion);
  wc.src_qp = attr_.dest_qp_num;
  deliver(wc, completion);
}

void Qp::deliver(ibv_wc wc, const core::Completion& completion) {
  wc.qp_num = number_;
  if (diagnosis_) diagnosis_->completed(completion);
  if (wc.status != IBV_WC_SUCCESS) log_failure(completion);
  const bool pushed = completion.is_receive ? cq_of(init_.recv_cq).push(wc, receives_, completion.solicited)
                                            : cq_of(init_.send_cq).push(wc, sends_, false);
  if (pushed || std::exchange(has_lost_completion_, true)) return;
  if (diagnosis_)
    os::say("QP %#x: a completion is lost, since its CQ is full; poll it, or make it deeper", number_);
  raise(IBV_EVENT_QP_FATAL);
}

void Qp::failed(core::Failure failure) {
  log_failure(failure);
  if (diagnosis_) diagnosis_->failed(failure);
  set_state(IBV_QPS_ERR);
  attr_.sq_draining = 0;
  if (failure == core::Failure::peer_invalid) raise(IBV_EVENT_QP_REQ_ERR);
  if (failure == core::Failure::peer_access) raise(IBV_EVENT_QP_ACCESS_ERR);
  if (failure == core::Failure::fatal) raise(IBV_EVENT_QP_FATAL);
  if (init_.srq != nullptr) raise(IBV_EVENT_QP_LAST_WQE_REACHED);
}

bool Qp::draw(core::ReceiveWork& work, uint32_t needed) {
  return static_cast<Srq*>(init_.srq)->draw(work, needed, number_);
}

}  // namespace metaroce::nic
