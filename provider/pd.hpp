// Protection domains.
#pragma once

#include "provider/context.hpp"

namespace metaroce::provider {

struct Pd : ibv_pd {
  Use quota;
  UseCount users{0};
  metaroce_shim_pd* nic_pd = nullptr;
  std::atomic<const Context*> owner;  // Of `nic_pd`.
};

inline Pd& pd_of(ibv_pd* pd) { return *static_cast<Pd*>(pd); }

// For making an object in it. A forked child gets one of its own in place of its parent's.
metaroce_shim_pd* nic_pd_of(ibv_pd* verbs);

void add_pd_verbs(verbs_context_ops& ops);

}  // namespace metaroce::provider
