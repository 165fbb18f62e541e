#include "tools/sim/scheduler.hpp"

#include <algorithm>
#include <utility>

namespace metaroce::sim {

void Scheduler::at(Time time, Actor& actor, uint64_t argument) {
  events_.push({std::max(time, now_), made_++, &actor, argument});
}

void Scheduler::after(Duration wait, std::function<void()> action) {
  actions_.emplace(made_, std::move(action));
  at(now_ + wait, *this, made_);
}

void Scheduler::act(uint64_t argument) { actions_.extract(argument).mapped()(); }

bool Scheduler::step(Time limit) {
  if (events_.empty() || events_.top().time > limit) return false;
  const Event event = events_.top();
  events_.pop();
  now_ = event.time;
  event.actor->act(event.argument);
  return true;
}

void Scheduler::run_for(Duration time) {
  const Time end = now_ + time;
  while (step(end)) continue;
  now_ = end;
}

}  // namespace metaroce::sim
