// What verbs calls a QP: a send queue and a receive queue, with their CQs and their view of memory.
// On a connection it is one tag (§10.6.2).
#pragma once

#include <string_view>

#include "transport/core/memory.hpp"
#include "transport/nic/cq.hpp"
#include "transport/nic/diagnosis.hpp"
#include "transport/nic/srq.hpp"

namespace metaroce::nic {

class Worker;

class Qp : public metaroce_shim_qp, public core::TagHost {
 public:
  uint32_t number() const { return number_; }
  Worker& worker() const { return worker_; }

  // These take the worker's lock.
  int post_send(ibv_send_wr* list, ibv_send_wr** bad, bool all_or_none);
  int post_recv(ibv_recv_wr* list, unsigned flags, ibv_recv_wr** bad);
  ibv_qp_attr query() const;
  virtual int modify(const ibv_qp_attr& attr, int mask, const metaroce_shim_path* path) = 0;

  std::byte* find(uint32_t key, uint64_t address, uint64_t length, core::Access access) override;
  bool copy(std::byte* to, const std::byte* from, size_t size) override;
  bool fill(const core::Unsealed& unsealed, const std::byte* from) override;
  bool copy_rising(std::byte* to, const std::byte* from, size_t size) override;
  std::optional<uint64_t> atomic(core::Operation operation, std::byte* target, uint64_t operand,
                                 uint64_t compare) override;
  bool bind(const core::Binding& binding) override;
  bool invalidate(uint32_t key) override;
  bool is_relaxed(uint32_t key) override { return keys_.is_relaxed(asker(), key); }
  void complete(const core::Completion& completion) override;
  void failed(core::Failure failure) override;
  bool draw(core::ReceiveWork& work, uint32_t needed) override;

 protected:
  Qp(const metaroce_shim_qp_init& init, Worker& worker, uint32_t number);

  // These run under the worker's lock, as does all that the core calls.
  virtual bool allows(const ibv_send_wr& request) const = 0;
  // Null, unless the transport cannot carry it to this peer.
  virtual const char* why_not(core::Operation /*operation*/) const { return nullptr; }
  virtual void submit(const ibv_send_wr& request) = 0;
  virtual void submit(const ibv_recv_wr& request, unsigned flags) = 0;

  // Returns the state before.
  ibv_qp_state set_state(ibv_qp_state state);
  void prepare(const ibv_send_wr& request, core::SendWork& work);
  void deliver(ibv_wc wc, const core::Completion& completion);
  void raise(ibv_event_type type) const { nic.raise(type, init_.cookie); }
  // Forgets every attribute, and the completions that were not polled.
  void wipe();

  const metaroce_shim_qp_init init_;
  Worker& worker_;
  ibv_qp_attr attr_{};

 private:
  int check(const ibv_send_wr& request, uint32_t ahead) const;
  void log_failure(core::Failure failure) const;
  void log_failure(const core::Completion& completion) const;
  Asker asker() const { return {init_.pd, number_, worker_index_}; }
  template <class Touch>
  bool touch_found(const std::byte* start, size_t size, Touch touch);
  uint64_t offset_of(const std::byte* address) const {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(found_);
  }

  const uint32_t number_;
  const unsigned worker_index_;
  Keys& keys_;
  KeyedRange asked_;  // By the last `find`, which gave this:
  std::byte* found_ = nullptr;
  Occupancy sends_;
  Occupancy receives_;
  bool has_lost_completion_ = false;
  std::unique_ptr<Diagnosis> diagnosis_;  // Only with the setting `debug`.
};

}  // namespace metaroce::nic
