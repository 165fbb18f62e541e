#include <fstream>

#include "transport/psp/psp.hpp"

namespace {

std::unique_ptr<metaroce::protection::Protection> make(const metaroce::psp::Options& options) {
  // GnuTLS keeps keys anywhere in the heap, so a core dump must hold no memory at all.
  std::ofstream("/proc/self/coredump_filter") << 0;
  return std::make_unique<metaroce::psp::Psp>(options);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const metaroce::psp::Module metaroce_psp{METAROCE_VERSION, make};
