// Faults that a link inflicts on the packets it sends, for tests.
#pragma once

#include <cstdint>
#include <memory>

#include "transport/link/link.hpp"

namespace metaroce::link {

// Each is a probability for each packet.
struct Faults {
  double loss = 0;
  double reorder = 0;
  double duplicate = 0;
  double corrupt = 0;
  uint32_t seed = 0;  // 0: a new one for each process.

  bool any() const { return loss + reorder + duplicate + corrupt > 0; }
};

// `link` itself if there are no faults.
std::unique_ptr<Link> with_faults(std::unique_ptr<Link> link, const Faults& faults);

}  // namespace metaroce::link
