// What the QPs that send to one remote process know of it together.
#pragma once

#include "transport/core/time.hpp"

namespace metaroce::core {

struct Peer {
  Time answered_at = Time::min();  // The latest progress of any of them.
};

}  // namespace metaroce::core
