#pragma once

#include <chrono>
#include <thread>

#include "transport/os/system.hpp"

namespace metaroce::os {

// Waits for another thread to end a short piece of work. That thread may be off its core, or in a page fault.
template <class Condition>
void back_off_until(Condition is_met) {
  constexpr int spins = 1000, yields = 20;
  for (int tries = 0; tries < spins + yields; ++tries) {
    if (is_met()) return;
    if (tries >= spins) std::this_thread::yield();
  }
  const NoCancel no_cancel;
  while (!is_met()) std::this_thread::sleep_for(std::chrono::microseconds(20));
}

}  // namespace metaroce::os
