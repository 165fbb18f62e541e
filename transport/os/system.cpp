#include "transport/os/system.hpp"

#include <sys/utsname.h>

#include <cstring>
#include <system_error>

namespace metaroce::os {

Error system_error(const std::string& action, int code) {
  const bool out_of_descriptors = code == EMFILE || code == ETOOMANYREFS;
  const std::string reason =
      out_of_descriptors ? "too many open files; raise `ulimit -n`" : std::generic_category().message(code);
  return {code, "cannot " + action + ": " + reason};
}

bool kernel_is_at_least(const char* release) {
  utsname system{};
  uname(&system);
  return strverscmp(system.release, release) >= 0;
}

void require_kernel() {
  if (!kernel_is_at_least("5.0")) throw Error(ENOSYS, "this kernel is too old; boot Linux 5.0 or later");
}

}  // namespace metaroce::os
