// Queue pairs. Each tag of a QP is an ibv_qp of its own (§10.6).
#pragma once

#include "provider/context.hpp"
#include "provider/send_batch.hpp"

namespace metaroce::provider {

struct Qp : verbs_qp {
  ibv_qp& verbs() { return qp.qp_base; }
  // The tag is the top byte of `qp_num`, and the QP's own number the rest.
  uint32_t tag() const { return qp.qp_base.qp_num >> 24; }
  uint32_t number() const { return qp.qp_base.qp_num & 0xffffff; }

  Context* context = nullptr;
  const metaroce_shim_ops* shim = nullptr;
  metaroce_shim_qp* nic_qp = nullptr;
  ibv_qp_cap cap{};
  bool signal_all = false;
  Use quota, pd_use, send_cq_use, recv_cq_use, srq_use;
  std::optional<EventQueue::Source> async_events;
  std::unique_ptr<SendBatch> batch;  // Null unless the QP was made for ibv_wr_*.
};

inline Qp& qp_of(ibv_qp* qp) { return *static_cast<Qp*>(reinterpret_cast<verbs_qp*>(qp)); }

void add_qp_verbs(verbs_context_ops& ops);

}  // namespace metaroce::provider
