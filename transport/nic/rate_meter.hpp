// Measures how fast a worker really takes data in, and shares that among the senders of the whole host
// as a rate hint (§6.3.1).
#pragma once

#include "transport/engine/engine.hpp"
#include "transport/link/udp/port_group.hpp"
#include "transport/nic/clock.hpp"

namespace metaroce::nic {

class RateMeter {
 public:
  // `fixed_gbps`, unless 0, is taken for the host's rate.
  RateMeter(link::PortGroup& group, unsigned slot, uint32_t fixed_gbps);

  void set_link_speed(uint32_t mbps) { link_mbps_ = mbps; }
  // It took from `start` until now to place these.
  void count_work(size_t bytes, Time start);

  // The hint to give now.
  uint16_t hint(engine::Engine& engine, Time now) {
    if (now >= period_end_) end_period(engine, now);
    return hint_;
  }

 private:
  void end_period(engine::Engine& engine, Time now);

  link::PortGroup& group_;
  const unsigned slot_;
  const uint32_t fixed_mbps_;
  const unsigned cores_;
  uint32_t link_mbps_ = 0;
  double drain_mbps_ = 0;
  uint16_t hint_ = 0;

  Time period_end_;
  uint64_t bytes_ = 0;
  Duration spent_{0};
};

}  // namespace metaroce::nic
