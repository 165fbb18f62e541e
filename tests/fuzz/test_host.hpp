#pragma once

#include <net/if.h>

#include <cstdio>
#include <cstdlib>

namespace metaroce::fuzz {

// These programs send to any address, so they run only on the host of tests/verbs/on_test_host, which leads
// nowhere.
inline void require_test_host() {
  static const bool is_there = if_nametoindex("far0") != 0 && if_nametoindex("far1") != 0;
  if (is_there) return;
  std::fputs("This program runs only under tests/fuzz/run.\n", stderr);
  std::_Exit(2);
}

}  // namespace metaroce::fuzz
