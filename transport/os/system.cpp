#include "transport/os/system.hpp"

#include <system_error>

namespace metaroce::os {

Error system_error(const std::string& action, int code) {
  const bool out_of_descriptors = code == EMFILE || code == ETOOMANYREFS;
  const std::string reason =
      out_of_descriptors ? "too many open files; raise `ulimit -n`" : std::generic_category().message(code);
  return {code, "cannot " + action + ": " + reason};
}

}  // namespace metaroce::os
