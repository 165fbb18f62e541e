// A provider works only under the release of libibverbs that it was built for; another corrupts the heap.
#pragma once

#include <optional>

namespace metaroce::provider {

// The rdma-core release of the libibverbs in this process, if its file name tells.
std::optional<int> loaded_release();

// One line on stderr with the cause and the cure.
void report_wrong_release();

}  // namespace metaroce::provider
