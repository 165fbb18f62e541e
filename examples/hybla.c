/* A congestion controller in the manner of TCP Hybla (MetaRoCE §6.2).
 *
 * The baseline adds one packet to its window in each round trip, so it takes minutes to fill a long path.
 * This one adds more, in proportion to the path's length. Marks and loss keep their baseline meaning.
 *
 *   cc -shared -fPIC -I transport/metaroce examples/hybla.c -o hybla.so
 *   METAROCE_CONTROLLER=./hybla.so metaroce run -- ib_write_bw
 */
#include "metaroce_cc.h"

/* A path of this round trip, or a shorter one, grows as the baseline does. */
#define REFERENCE_RTT_NS 500000.0
#define MAX_EPSILON 100.0

enum { LEAST_RTT };            /* In the QP's state. */
enum { EVALUATIONS, EPSILON }; /* In the NIC's counters. */

static void evaluate(struct metaroce_cc_qp* qp) {
  /* The least round trip is the path's length. A queue must not count as more of it. */
  uint64_t* const least = &qp->state[LEAST_RTT];
  if (*least == 0 || qp->min_rtt_ns < *least) *least = qp->min_rtt_ns;

  const double ratio = (double)*least / REFERENCE_RTT_NS;
  qp->parameters->epsilon = ratio < 1 ? 1 : ratio > MAX_EPSILON ? MAX_EPSILON : ratio;

  qp->counters[EVALUATIONS] += 1;
  qp->counters[EPSILON] = (uint64_t)qp->parameters->epsilon;
}

__attribute__((visibility("default")))
const struct metaroce_cc metaroce_cc = {METAROCE_CC_VERSION, "hybla", evaluate};
