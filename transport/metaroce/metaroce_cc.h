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
#define METAROCE_CC_FLOW_STATE_WORDS 6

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

  /* The rest are new in 0.2. A flow's delay is how long its packets take to reach the peer, plus a constant
   * that is the same for the whole QP. Where the peer does not say that, it is the round trip. */
  int64_t min_delay_ns; /* Since the previous evaluation; INT64_MAX if no ack has come. */
  uint32_t plane;
  uint32_t path; /* Changes with its source port or its plane. */
  /* Writable. INT64_MAX for none. Otherwise it takes the place of rtt_limit_ns for this flow's delay, with
   * cuts half as deep. The flow's resends may then use any room in the QP's window. */
  int64_t delay_limit_ns;
  int64_t base_delay_ns; /* Writable, for `metaroce doctor`: the delay with no queue. INT64_MAX if unknown. */
  float gain;            /* Writable. Growth of its window for each packet that is delivered in time. */
  float share;           /* Writable. The part of its window that it may use, down to one packet. */
  uint64_t state[METAROCE_CC_FLOW_STATE_WORDS]; /* At first zero. */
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
  /* New in 0.2. */
  uint64_t
      evaluate_at_ns;     /* Not 0: the first ack after this is evaluated, though no round trip has passed. */
  uint32_t paces_resends; /* Not 0: resends wait for the rate limit too. */
  uint32_t is_competing;  /* For `metaroce doctor`: other traffic keeps a queue on the path. */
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
  /* New in 0.2. */
  /* Plus a flow's delay, when a packet that leaves now will arrive. Where the peer says, that is by its
   * clock, in the low 34 bits. So all who send to one host can act together, whatever their own clocks. */
  uint64_t peer_now_ns;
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
