// What a worker serves under one QP number. All of it runs under that worker's lock.
#pragma once

#include <utility>

#include "transport/core/counters.hpp"
#include "transport/core/host.hpp"
#include "transport/monitor/report.hpp"
#include "transport/nic/clock.hpp"
#include "transport/nic/ports.hpp"

namespace metaroce::nic {

// A verbs QP number holds the tag above these bits (§10.6.1).
constexpr unsigned number_bits = 24;
constexpr uint32_t number_mask = (1U << number_bits) - 1;

struct Destination;

class Endpoint {
 public:
  virtual void receive(const wire::Packet& packet, const wire::Route& route, Time now,
                       core::Output& output) = 0;
  // Sends acks and repairs, and then at most `budget` new packets.
  virtual void transmit(Time now, core::Output& output, uint32_t budget) = 0;
  virtual bool can_send() const = 0;
  virtual const core::Counters& counters() const = 0;
  virtual const std::string& interface() const = 0;
  virtual monitor::QpReport report() const = 0;

  // Whether an ack is being kept for the answer that the program is about to post.
  virtual bool awaits_answer() const { return false; }
  virtual uint64_t bytes_in_flight() const { return 0; }
  virtual Duration least_round_trip() const { return Duration::max(); }
  virtual void gather_flows() {}
  virtual Time deadline() const { return core::never; }
  virtual void expire(Time /*now*/) {}
  // The program is leaving, so nothing may wait for it.
  virtual void hurry() {}
  virtual void ports_changed(const Ports& /*ports*/) {}
  // A shared receive queue that was empty for this tag has receives again.
  virtual void offer_receive(uint8_t /*tag*/) {}

  // What the worker and its scheduler keep for it.
  struct Books {
    Destination* destination = nullptr;
    uint64_t charged = 0;
    Time timer = core::never;
    uint32_t counted_in = 0;  // The rate meter's latest period in which it received.
    bool is_queued = false;
    bool is_touched = false;
  } books;

 protected:
  ~Endpoint() = default;
};

}  // namespace metaroce::nic
