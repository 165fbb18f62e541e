// Run under loss and reordering, with `rc_ordering` on and then off.
#include "tools/check-backend/promises.hpp"

#include "tests/verbs/test_case.hpp"

namespace metaroce::test {
namespace {

const promises::Promise& each_promise() {
  return promises::all[GENERATE(range<size_t>(0, promises::all.size()))];
}

TEST_CASE("RC keeps its promises", "[promises]") {
  const auto& promise = each_promise();
  const Rig rig;
  for (int round = 0; round < 20; ++round) {
    CAPTURE(promise.name, round);
    REQUIRE(promise.is_kept_by(rig));
  }
}

TEST_CASE("Without rc_ordering, each promise is broken", "[broken_promises]") {
  const auto& promise = each_promise();
  const Rig rig;
  CHECK_NOTHROW(wait_until([&] { return !promise.is_kept_by(rig); }, promise.name));
}

}  // namespace
}  // namespace metaroce::test
