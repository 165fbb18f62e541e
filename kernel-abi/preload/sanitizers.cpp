// Default options for the runtimes of a program that was built with a sanitizer.
#include "kernel-abi/preload/interpose.hpp"

namespace metaroce::preload {

// It refuses to start unless it is the first library, lest a call miss it. We pass each one on to it.
INTERPOSE(const char*, __asan_default_options, void) { return "verify_asan_link_order=0"; }

}  // namespace metaroce::preload
