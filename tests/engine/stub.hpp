#pragma once

#include <vector>

#include "transport/engine/endpoint.hpp"

namespace metaroce::engine::test {

// A QP that wants what the test says, and notes what it is given.
struct Stub final : Endpoint, core::Transport {
  core::Transport& transport() override { return *this; }
  bool receive(const core::Arrival& arrival, Time /*now*/, core::Output& /*output*/) override {
    arrivals.push_back(arrival.packets.size());
    return true;
  }
  void serve(Time /*now*/, core::Output& /*output*/, core::Allowance /*allowance*/) override {}
  core::Demand demand() const override { return wants; }
  void expire(Time /*now*/) override {
    ++expiries;
    wants.deadline = core::never;
  }

  core::Demand wants;
  std::vector<size_t> arrivals;  // The packets in each.
  int expiries = 0;
};

}  // namespace metaroce::engine::test
