// The plug: registers with libibverbs, and claims our devices by their names.
#pragma once

#include <infiniband/verbs.h>

namespace metaroce::provider {

bool is_ours(const ibv_device* device);

}  // namespace metaroce::provider
