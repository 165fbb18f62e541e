// The plug: registers with libibverbs, and claims the devices named metaroce_<interface>.
#pragma once

#include <infiniband/verbs.h>

namespace metaroce::provider {

bool is_ours(const ibv_device* device);

}  // namespace metaroce::provider
