// Completion queues, plain and extended, and their completion events.
#pragma once

#include "provider/context.hpp"

namespace metaroce::provider {

// An ibv_cq is the start of an ibv_cq_ex.
struct Cq : ibv_cq_ex {
  const metaroce_shim_ops* shim = nullptr;
  metaroce_shim_cq* nic_cq = nullptr;
  Use quota;
  UseCount users{0};
  std::shared_ptr<EventQueue> events;  // Null without a channel.
  std::optional<EventQueue::Source> completion_events, async_events;

  // From ibv_start_poll to ibv_end_poll.
  std::mutex polling;
  ibv_wc current{};
  uint64_t current_time = 0;
};

inline Cq& cq_of(ibv_cq_ex* cq) { return *static_cast<Cq*>(cq); }
inline Cq& cq_of(ibv_cq* cq) { return cq_of(reinterpret_cast<ibv_cq_ex*>(cq)); }

// For the shim, to which a CQ's cookie is its ibv_cq.
void raise_completion_event(void* cookie);

void add_cq_verbs(verbs_context_ops& ops);

}  // namespace metaroce::provider
