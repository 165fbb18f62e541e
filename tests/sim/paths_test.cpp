// One QP over several paths or planes.

#include "tests/sim/lab.hpp"
#include "tests/support/catch.hpp"

namespace metaroce::sim::test {

TEST_CASE("one QP fills four ECMP paths, and leaves one that is slow or dead") {
  const uint64_t odd_mbps = GENERATE(400, 100, 0);
  CAPTURE(odd_mbps);
  Lab lab(ecmp(4, shaped(400)));
  for (const uint32_t host : {0, 1}) {
    lab.fabric.trunk(host, 1) = odd_mbps != 0 ? shaped(odd_mbps) : Link{.is_dead = true};
  }
  lab.flood(1, 0);
  lab.run(300ms);
  CHECK(lab.measure(300ms).sum() > 0.85 * static_cast<double>(1200 + odd_mbps));
}

TEST_CASE("one QP fills its planes, also with one that is slow") {
  const uint32_t planes = GENERATE(4, 8);
  const uint64_t odd_mbps = GENERATE(400, 100);
  CAPTURE(planes, odd_mbps);
  Lab lab(star(2, shaped(400), planes));
  lab.fabric.down(0, 1) = shaped(odd_mbps);
  lab.flood(1, 0);
  lab.run(200ms);
  CHECK(lab.measure(200ms).sum() > 0.93 * static_cast<double>(400 * (planes - 1) + odd_mbps));
}

TEST_CASE("a QP lives through the silent death of a plane, and takes it back") {
  Lab lab(star(2, shaped(400), 4));
  lab.flood(1, 0, 64 << 10);
  lab.run(200ms);
  lab.fabric.set_dead(1, true);
  CHECK(lab.measure(300ms).sum() > 0.93 * 1200);
  CHECK(lab.gap(1) < 20ms);
  lab.fabric.set_dead(1, false);
  lab.run(200ms);
  CHECK(lab.measure(200ms).sum() > 0.93 * 1600);
}

}  // namespace metaroce::sim::test
