// Address vectors, and the address handles of UD.
#pragma once

#include "provider/context.hpp"

namespace metaroce::provider {

// Both refuse what cannot carry traffic, and accept the forms that add to a QP's pools (§10.8.1).
metaroce_shim_path path_of(ibv_context* context, const ibv_ah_attr& vector);
metaroce_shim_path path_between(const ibv_gid& local, const ibv_gid& remote);

void add_ah_verbs(verbs_context_ops& ops);

}  // namespace metaroce::provider
