// Shared receive queues.
#pragma once

#include "provider/context.hpp"

namespace metaroce::provider {

struct Srq : ibv_srq {
  const metaroce_shim_ops* shim = nullptr;
  metaroce_shim_srq* nic_srq = nullptr;
  Use quota, pd_use;
  UseCount users{0};
  std::optional<EventQueue::Source> async_events;
};

inline Srq& srq_of(ibv_srq* srq) { return *static_cast<Srq*>(srq); }

void add_srq_verbs(verbs_context_ops& ops);

}  // namespace metaroce::provider
