// What can be tuned for a QP (§10.2). docs/settings.md describes each key.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "transport/core/time.hpp"

namespace metaroce::core {

// When a hole in a selective ack counts as a loss (§4.6.1).
enum class SackMode : uint8_t { immediate, delayed, off };

// Which packets a timeout resends first (§4.5.3).
enum class RtoResend : uint8_t { first, last };

// What carries the Writes of an RC QP.
enum class Protocol : uint8_t { metaroce, mrc };

struct Profile {
  Protocol transport = Protocol::metaroce;

  // "delay", "baseline" (§6.1 alone), or the path of a shared object (§6.2).
  std::string controller = "delay";
  // The queue that the "delay" controller lets a lone QP build.
  Duration delay_target = std::chrono::microseconds(1000);

  // Windows, in packets (§6.1).
  double epsilon = 1;
  double beta = 0.5;
  double lambda = 1;
  uint32_t qwnd_min = 1;
  uint32_t fwnd_max = 128;
  bool skip_high_rtt = true;
  uint32_t fast_start_burst = 4;
  uint32_t fast_start_window = 32;
  Duration fast_start_idle{0};   // 0: a QP never enters fast start again.
  uint32_t rate_limit_mbps = 0;  // 0: only the controller paces.

  // Rate hints (§6.3).
  double gamma = 1;
  Duration omega = std::chrono::microseconds(200);
  uint32_t fwnd_floor = 2;

  // Flows and planes (§7).
  uint32_t tx_flows = 16;
  uint32_t rx_flows = 256;
  uint32_t average_window = 4;
  uint32_t entropy_retries = 0;       // Timeouts in a row that keep the source port.
  uint32_t port_migration_limit = 1;  // Source ports tried in vain before another plane.
  Duration port_debounce = std::chrono::milliseconds(5);
  Duration plane_probe_interval = std::chrono::milliseconds(20);

  // Round trips and timeouts (§4.5).
  Duration default_rtt = std::chrono::milliseconds(10);
  double alpha_qp = 0.125;
  double alpha_flow = 0.125;
  Duration rto_min = std::chrono::microseconds(1000);
  Duration rto_max = std::chrono::milliseconds(200);
  Duration rho = std::chrono::microseconds(100);
  uint32_t rto_burst = 1;  // 0: every unacknowledged packet.
  RtoResend rto_resend = RtoResend::first;
  uint32_t rto_linear_retries = 3;
  bool tail_probe = true;
  uint32_t max_ack_age = 64;  // Round trips.
  Duration ack_age_floor = std::chrono::seconds(2);

  // Selective acks (§4.2, §4.6).
  SackMode sack_mode = SackMode::immediate;
  double sack_tolerance = 0.5;    // Of the flow's window, in the delayed mode.
  uint32_t ack_small_window = 4;  // Every packet of a smaller flow window asks for an ack.

  // How long an RC QP whose program answers each message lets the ack wait for the answer.
  Duration ack_delay = std::chrono::microseconds(50);

  // Giving up (§5.4, §10.4). 0 is no limit.
  Duration qp_timeout{0};  // Not 0: replaces the QP's `timeout` attribute.
  Duration qp_timeout_min = std::chrono::milliseconds(20);
  Duration wqe_timeout{0};
  Duration hrnr_limit = std::chrono::seconds(5);
  Duration brnr_limit{0};

  // The responder (§5.5, §8.5.6).
  Duration brnr_backoff{0};  // 0: the QP's `min_rnr_timer` attribute.
  Duration hrnr_backoff = std::chrono::microseconds(5120);
  uint32_t responder_reads = 1024;  // Reads and atomics in progress.

  uint32_t least_mtu = 256;  // For programs that fix a small `path_mtu`.
  bool send_last = true;     // §8.8.3
  bool rc_ordering = true;   // RC QPs keep RC's promises about memory.
  uint32_t data_dscp = 24;
  uint32_t ack_dscp = 46;

  // MRC, with its own section numbers. Both ends must have the same first two (§10.1.2.2).
  uint32_t mrc_mpr = 16;  // The responder's window, in units of 128 packets.
  uint32_t mrc_immediates = 32;
  uint32_t mrc_entropies = 64;
  uint32_t mrc_backoffs = 4;     // Doubling retries, after the QP's `retry_cnt` (§7.4.2).
  bool mrc_flow_control = true;  // §7.5.1
  uint32_t mrc_trimmable_dscp = 26;
};

}  // namespace metaroce::core
