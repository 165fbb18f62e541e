// The QP state machine: which transitions exist, and which attributes each takes.
#pragma once

#include <infiniband/verbs.h>

namespace metaroce::provider {

// Both throw os::Error, with nothing changed, and otherwise return 0.
int modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int mask);
int add_plane(ibv_qp* qp, const ibv_gid* local, const ibv_gid* remote);

}  // namespace metaroce::provider
