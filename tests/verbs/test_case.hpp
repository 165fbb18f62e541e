// What each file of test cases needs.
#pragma once

#include "tests/support/catch.hpp"
#include "tools/check-backend/fixture.hpp"

namespace metaroce::test {

// Runs the test case once for each type of connected QP.
inline ibv_qp_type either_type() { return GENERATE(IBV_QPT_RC, IBV_QPT_DRIVER); }

}  // namespace metaroce::test
