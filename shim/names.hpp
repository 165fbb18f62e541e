#pragma once

#include <infiniband/verbs.h>

#include <array>

namespace metaroce::shim {

inline const char* name_of(ibv_qp_state state) {
  constexpr std::array names{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
  return state < names.size() ? names[state] : "?";
}

}  // namespace metaroce::shim
