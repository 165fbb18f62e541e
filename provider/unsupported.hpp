// Verbs that we lack. libibverbs would refuse them just so, but the setting `debug` could not tell of it.
#pragma once

#include "provider/private_abi.hpp"

namespace metaroce::provider {

void add_unsupported_verbs(verbs_context_ops& ops);

}  // namespace metaroce::provider
