// Protection domains.
#pragma once

#include "provider/context.hpp"

namespace metaroce::provider {

struct Pd : ibv_pd {
  Use quota;
  UseCount users{0};
  metaroce_shim_pd* nic_pd = nullptr;
};

inline Pd& pd_of(ibv_pd* pd) { return *static_cast<Pd*>(pd); }

void add_pd_verbs(verbs_context_ops& ops);

}  // namespace metaroce::provider
