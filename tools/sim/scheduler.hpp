// The virtual clock. Events run in the order of their times, and then in the order they were made.
#pragma once

#include <functional>
#include <queue>
#include <unordered_map>
#include <vector>

#include "transport/core/time.hpp"

namespace metaroce::sim {

using core::Duration;
using core::Time;

// Something that events happen to. It must outlive them.
class Actor {
 public:
  virtual void act(uint64_t argument) = 0;

 protected:
  ~Actor() = default;
};

class Scheduler final : private Actor {
 public:
  // Not zero, which the core's timers and a controller take for "not yet".
  static constexpr Time start{std::chrono::hours(1)};

  Time now() const { return now_; }
  Duration elapsed() const { return now_ - start; }

  void at(Time time, Actor& actor, uint64_t argument);
  void after(Duration wait, std::function<void()> action);

  // Runs the next event, if it comes no later than `limit`.
  bool step(Time limit = core::never);
  void run_for(Duration time);

 private:
  struct Event {
    Time time;
    uint64_t order;
    Actor* actor;
    uint64_t argument;

    bool operator>(const Event& other) const {
      return time != other.time ? time > other.time : order > other.order;
    }
  };

  void act(uint64_t argument) override;

  Time now_ = start;
  uint64_t made_ = 0;
  std::priority_queue<Event, std::vector<Event>, std::greater<>> events_;
  std::unordered_map<uint64_t, std::function<void()>> actions_;
};

}  // namespace metaroce::sim
