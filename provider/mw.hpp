// Memory windows.
#pragma once

#include "provider/private_abi.hpp"

namespace metaroce::provider {

void add_mw_verbs(verbs_context_ops& ops);

}  // namespace metaroce::provider
