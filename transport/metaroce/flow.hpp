#pragma once

#include "transport/core/counters.hpp"
#include "transport/core/rtt.hpp"
#include "transport/metaroce/metaroce_cc.h"
#include "transport/metaroce/packets.hpp"
#include "transport/metaroce/tx_flow.hpp"

namespace metaroce::protocol {

// A transmit flow's context (§7.3.1), but for its window.
struct Flow {
  void change_path(uint8_t new_plane, uint16_t new_entropy) {
    if (new_plane == plane && new_entropy == entropy) return;
    plane = new_plane;
    entropy = new_entropy;
    is_untried = true;
    former_sent_at = sent_at;
    ++signals.path;
    signals.min_delay_ns = INT64_MAX;
  }

  // Timestamps are exact to a nanosecond.
  bool took_former_path(uint32_t stamp, Time now) const {
    return time_of(stamp, now) <= former_sent_at + Duration(1);
  }

  TxFlow tracker;
  Rtt rtt;
  metaroce_cc_flow signals{
      .min_delay_ns = INT64_MAX, .delay_limit_ns = INT64_MAX, .base_delay_ns = INT64_MAX, .share = 1};
  Traffic traffic;

  Time sent_at;              // The latest transmission, from which the timer runs.
  Time former_sent_at;       // The last one before its path changed.
  Time delivered_at;         // When an ack last brought news.
  Time expires = never;      // The timer, while anything is in flight.
  uint32_t timeouts = 0;     // In a row.
  uint32_t unrequested = 0;  // Packets since the last that asked for an ack.

  uint32_t echoed = 0;  // The latest timestamp that an ack has brought back.
  uint16_t entropy = 0;
  uint8_t plane = 0;
  bool is_untried = true;   // No ack has come by its present path.
  bool is_retired = false;  // Its window went to zero, so it comes back on a new source port (§7.4.2).
  bool is_limited = false;  // Its window has held data back.
  bool may_probe = false;   // Its tail has not been probed since it last moved.
};

}  // namespace metaroce::protocol
