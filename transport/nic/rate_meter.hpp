// Measures how fast a worker really takes data in, and shares that among the senders of the whole host
// as a rate hint (§6.3.1).
#pragma once

#include "transport/link/udp/port_group.hpp"
#include "transport/nic/endpoint.hpp"

namespace metaroce::nic {

class RateMeter {
 public:
  // `fixed_gbps`, unless 0, is taken for the host's rate.
  RateMeter(link::PortGroup& group, unsigned slot, uint32_t fixed_gbps);

  void set_link_speed(uint32_t mbps) { link_mbps_ = mbps; }
  // A packet came by this interface from a peer that has more to send.
  void count_sender(Endpoint& endpoint, int interface) {
    if (std::exchange(endpoint.books.counted_in, period_) != period_) ++senders_;
    interfaces_ |= uint64_t{1} << interface % 64;
  }
  // It took from `start` until now to place these.
  void count_work(size_t bytes, Time start);

  // The hint to give now.
  uint16_t hint(Time now) {
    if (now >= period_end_) end_period(now);
    return hint_;
  }

 private:
  void end_period(Time now);

  link::PortGroup& group_;
  const unsigned slot_;
  const uint32_t fixed_mbps_;
  const unsigned cores_;
  uint32_t link_mbps_ = 0;
  double drain_mbps_ = 0;
  uint16_t hint_ = 0;

  uint32_t period_ = 1;
  Time period_end_;
  uint32_t senders_ = 0;
  uint64_t interfaces_ = 0;
  uint64_t bytes_ = 0;
  Duration spent_{0};
};

}  // namespace metaroce::nic
