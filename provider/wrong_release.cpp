// What a libibverbs with another private ABI finds under the provider's name, instead of a missing file.
#include "provider/release.hpp"

namespace {

[[gnu::constructor]] void explain() { metaroce::provider::report_wrong_release(); }

}  // namespace
