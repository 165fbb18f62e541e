// What a worker serves under one QP number. All of it runs under that worker's lock.
#pragma once

#include <utility>

#include "transport/core/counters.hpp"
#include "transport/engine/endpoint.hpp"
#include "transport/monitor/report.hpp"
#include "transport/nic/clock.hpp"
#include "transport/nic/ports.hpp"

namespace metaroce::nic {

// A verbs QP number holds the tag above these bits (§10.6.1).
constexpr unsigned number_bits = 24;
constexpr uint32_t number_mask = (1U << number_bits) - 1;

class Endpoint : public engine::Endpoint {
 public:
  virtual const core::Counters& counters() const = 0;
  virtual const std::string& interface() const = 0;
  virtual monitor::QpReport report() const = 0;
  virtual void ports_changed(const Ports& /*ports*/) {}
  // A shared receive queue that was empty for this tag has receives again.
  virtual void offer_receive(uint8_t /*tag*/) {}

 protected:
  ~Endpoint() = default;
};

}  // namespace metaroce::nic
