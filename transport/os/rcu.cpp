#include "transport/os/rcu.hpp"

#include "transport/os/backoff.hpp"

namespace metaroce::os {

void Rcu::Reader::enter_elsewhere(Rcu& rcu) {
  back_off_until([&] {
    usual_slot_ = 1 + rcu.slots_dealt_++ % slot_count;
    return enter(rcu, usual_slot_);
  });
}

void Rcu::synchronize() const {
  for (const Slot& slot : slots_) {
    if (const uint64_t seen = slot.count; seen % 2 != 0) back_off_until([&] { return slot.count != seen; });
  }
}

}  // namespace metaroce::os
