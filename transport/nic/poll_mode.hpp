// Whether the program can be left to do a worker's work.
//
// A program that spins on a CQ does that work sooner and more cheaply than a thread that must be woken. So
// the thread stops waiting for packets, and only checks now and then. If it finds the program gone and work
// waiting, that is a lapse. For a while after one, the thread steps back only within a run of empty polls.
#pragma once

#include <algorithm>

#include "transport/nic/clock.hpp"

namespace metaroce::nic {

class PollMode {
 public:
  static constexpr Duration check_interval = std::chrono::milliseconds(1);

  bool is_polled() const { return polled_; }
  void set_polled(bool polled) { polled_ = polled; }
  bool is_trusted(Time now) const { return now >= trusted_from_; }

  void note_call(Time end) { last_call_ = end; }
  bool is_spinning(Time now) const { return now - last_call_ < std::chrono::microseconds(25); }
  bool has_left(Time now) const { return now - last_call_ > std::chrono::microseconds(200); }

  // If not, it may be spinning on memory for what has just arrived, and want the thread's core.
  bool is_away(Time now) const { return now - last_call_ > 4 * check_interval; }

  // Others want the core, so the program will be off it for long spells. Only the thread is woken promptly.
  void note_crowding(Time now) { crowded_until_ = now + std::chrono::milliseconds(10); }
  bool is_crowded(Time now) const { return now < crowded_until_; }

  void note_lapse(Time now) {
    // Once in a long while is bad luck; again at once is a habit.
    const bool is_habit = now - trusted_from_ < 8 * check_interval;
    distrust_ = is_habit ? std::min<Duration>(2 * distrust_, std::chrono::seconds(1)) : least_distrust;
    trusted_from_ = now + distrust_;
  }

 private:
  static constexpr Duration least_distrust = std::chrono::milliseconds(4);

  bool polled_ = false;
  Time last_call_;
  Time trusted_from_;
  Time crowded_until_;
  Duration distrust_ = least_distrust;
};

}  // namespace metaroce::nic
