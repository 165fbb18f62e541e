// Runs a programmable controller (metaroce_cc.h) over a QP's window, about once a round trip (§6.2).
#pragma once

#include <array>
#include <span>
#include <vector>

#include "transport/metaroce/flow.hpp"
#include "transport/metaroce/one_way_delay.hpp"
#include "transport/metaroce/window.hpp"

namespace metaroce::protocol {

class Controller {
 public:
  // Without an algorithm, the baseline runs alone.
  Controller(Context& context, const metaroce_cc* algorithm, std::span<Flow> flows);

  bool is_present() const { return algorithm_ != nullptr; }
  // Returns the delay of the packet that an ack answers.
  Duration sample(Flow& flow, const wire::Ack& ack, Duration rtt);
  bool is_due(const Window& window, const Rtt& rtt, bool is_idle) const;
  void evaluate(Window& window, const Rtt& rtt, uint64_t backlog);

 private:
  Context& context_;
  const metaroce_cc* algorithm_;
  std::span<Flow> flows_;
  std::vector<metaroce_cc_flow*> signals_;
  std::array<uint64_t, METAROCE_CC_STATE_WORDS> state_{};
  Duration min_rtt_ = Duration::max();
  OneWayDelay delay_;
  Time previous_;
};

}  // namespace metaroce::protocol
