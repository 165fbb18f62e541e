/* A programmable congestion controller (MetaRoCE §6.2).
 *
 * The baseline algorithm of §6.1 reacts to every ack. About once a round trip a controller looks at
 * what has happened, and sets that algorithm's parameters or the windows themselves. Build one as a
 * shared object that defines `metaroce_cc`, and name the file in the `controller` setting.
 *
 * A controller runs on the data path, for several QPs at once: it must not block, and should keep what
 * it needs in `state`. Windows and counts are in packets. Structures grow only at their ends.
 */
#ifndef METAROCE_CC_H
#define METAROCE_CC_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define METAROCE_CC_VERSION 1

/* Since the previous evaluation. */
struct metaroce_cc_events {
  uint32_t delivered;
  uint32_t marked;       /* Delivered with a congestion mark. */
  uint32_t lost;         /* Found lost, and so resent, */
  uint32_t lost_in_runs; /* among three or more in a row, */
  uint32_t timed_out;    /* or by a timeout. */
};

struct metaroce_cc_flow {
  uint32_t window; /* FWND. Writable. */
  uint32_t in_flight;
  struct metaroce_cc_events events;
  uint64_t srtt_ns;
  uint64_t mdev_ns;
};

/* All writable. They start as the QP's profile has them. */
struct metaroce_cc_parameters {
  double epsilon; /* Growth in a round trip; 0 for none. */
  double beta;    /* Reduction for each marked packet; 0 for none. */
  double lambda;  /* Reduction for each lost packet; 0 for none. */
  double gamma;   /* §6.3.2 */
  uint64_t omega_ns;
  /* Not 0: an ack that took longer than this gives no growth, but takes from its flow's window, for each
   * packet, the share of its round trip that was over the limit, up to a half. */
  uint64_t rtt_limit_ns;
  uint64_t rate_limit_bps; /* 0 for none. */
  uint64_t pause_until_ns; /* No new data is sent before this. */
};

struct metaroce_cc_qp {
  uint64_t now_ns;      /* Steady, and close to the time since 1970. */
  uint64_t previous_ns; /* Of the previous evaluation; 0 if this is the first. */
  uint32_t mtu;
  /* QWND, the sum of the flows' windows. Writable: a change is shared out among the flows. */
  uint32_t window;
  uint32_t window_max; /* QWND_max, from the receiver's rate hint. */
  uint32_t rate_hint_gbps;
  uint32_t in_flight;
  uint32_t flow_count;
  uint64_t backlog;    /* Packets not yet sent, roughly. */
  uint64_t min_rtt_ns; /* Since the previous evaluation. */
  uint64_t srtt_ns;
  uint64_t mdev_ns;
  uint64_t delay_target_ns; /* The setting. */
  struct metaroce_cc_events events;
  struct metaroce_cc_flow* const* flows;
  struct metaroce_cc_parameters* parameters;
  uint64_t* state;    /* METAROCE_CC_STATE_WORDS for this QP, at first zero. */
  uint64_t* counters; /* 64 for the whole NIC, which `metaroce stat` shows. */
};

#define METAROCE_CC_STATE_WORDS 16

struct metaroce_cc {
  uint32_t version; /* METAROCE_CC_VERSION */
  const char* name;
  void (*evaluate)(struct metaroce_cc_qp* qp);
};

#ifdef __cplusplus
}
#endif

#endif
