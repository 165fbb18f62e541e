// Two machines with random QPs, settings and work, on a network with random faults.
#pragma once

#include "tests/sim/stream.hpp"

namespace metaroce::sim::test {

class World {
 public:
  enum class Size : uint8_t {
    varied,
    long_lived,  // One flow and one tag, with enough messages for the FSN and the MSN to come round.
  };

  World(uint64_t seed, Size size, bool is_traced);
  // Until nothing is left to happen. Throws std::logic_error if a promise is broken.
  void run();

 private:
  void add_qp(Size size, uint32_t mtu, uint32_t longest);
  void add_outages();
  void check_windows() const;

  Random random_;
  Fabric fabric_;
  std::deque<Machine> machines_;
  std::deque<End> ends_;
  std::deque<Stream> streams_;
  std::vector<protocol::Connection*> connections_;
};

// A profile with some of its settings changed, each within what a user may choose.
core::Profile random_profile(Random& random);
// Makes the fabric print each packet that is sent.
void trace(Fabric& fabric);

}  // namespace metaroce::sim::test
