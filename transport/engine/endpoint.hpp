// What the engine serves under one QP number.
#pragma once

#include "transport/core/transport.hpp"
#include "transport/engine/queue.hpp"

namespace metaroce::engine {

using core::Duration;
using core::Time;

struct Lane;

class Endpoint {
 public:
  virtual core::Transport& transport() = 0;
  // Who takes the packets of the engine's second inlet. `transport` is served for both.
  virtual core::Transport* second_transport() { return nullptr; }
  // Called each time that the transport has been served.
  virtual void served() {}

 protected:
  ~Endpoint() = default;

 private:
  friend class Engine;
  friend class Scheduler;

  Queue<Endpoint>::Node touched_{this};
  Time timer_ = core::never;
  uint32_t number_ = 0;
  uint32_t counted_in_ = 0;  // The latest census that found its peer sending.

  Queue<Endpoint>::Node waiting_{this};
  Lane* lane_ = nullptr;
  uint64_t charged_ = 0;
};

}  // namespace metaroce::engine
