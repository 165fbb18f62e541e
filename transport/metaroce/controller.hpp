// Runs a programmable controller (metaroce_cc.h) over a QP's window, about once a round trip (§6.2).
#pragma once

#include <array>
#include <span>
#include <vector>

#include "transport/metaroce/flow.hpp"
#include "transport/metaroce/window.hpp"

namespace metaroce::protocol {

class Controller {
 public:
  // Without an algorithm, the baseline runs alone.
  Controller(Context& context, const metaroce_cc* algorithm, std::span<Flow> flows);

  void sample(Duration rtt) { min_rtt_ = std::min(min_rtt_, rtt); }
  bool is_due(const Rtt& rtt) const;
  void evaluate(Window& window, const Rtt& rtt, uint64_t backlog);

 private:
  Context& context_;
  const metaroce_cc* algorithm_;
  std::span<Flow> flows_;
  std::vector<metaroce_cc_flow*> signals_;
  std::array<uint64_t, METAROCE_CC_STATE_WORDS> state_{};
  Duration min_rtt_ = Duration::max();
  Time previous_;
};

}  // namespace metaroce::protocol
