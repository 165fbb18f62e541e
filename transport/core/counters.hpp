// Every counter of §9.1, and a cause for every drop.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "transport/core/time.hpp"

// clang-format off
#define METAROCE_COUNTERS(X) \
  X(data_sent, "Data packets sent, resends included") \
  X(data_received, "Data packets accepted") \
  X(bytes_sent, "Payload bytes sent for the first time") \
  X(bytes_received, "Payload bytes accepted") \
  X(resent, "Packets sent again under their FSN") \
  X(resent_by_sack, "Resends for a hole in an ack") \
  X(resent_by_timeout, "Resends after a timeout") \
  X(tail_probes, "Resends of a last packet before its timeout") \
  X(timeouts, "Retransmission timers that ran out") \
  X(necessary_resends_received, "Resends whose data was new") \
  X(spurious_resends_received, "Resends whose data had arrived already") \
  X(held_early, "Packets of an RC QP that waited for earlier messages") \
  X(ce_received, "Data packets that arrived with a congestion mark") \
  X(ce_reported, "Congestion marks that acks reported") \
  X(acks_sent, "Acks sent") \
  X(acks_sent_with_ce, "Acks sent that report congestion marks") \
  X(acks_sent_out_of_order, "Acks sent that show a hole") \
  X(acks_received, "Acks accepted") \
  X(acks_stale, "Acks that said nothing new") \
  X(acks_bad_cumulative, "Acks discarded for a cumulative FSN that was never sent") \
  X(acks_bad_max, "Acks discarded for a max FSN never sent, or before the cumulative FSN") \
  X(acks_bad_cdmsn, "Acks discarded for a CDMSN that was never sent") \
  X(acks_too_old, "Acks discarded for their age") \
  X(brnr_sent, "Acks sent that refuse packets for want of a receive") \
  X(brnr_bits_received, "Packets that the peer refused for want of a receive") \
  X(brnr_probes, "Refused packets tried again after the backoff") \
  X(hrnr_sent, "HRNRs sent") \
  X(hrnr_received, "HRNRs received") \
  X(rnr_cancels_sent, "RNR-Cancels sent") \
  X(rnr_cancels_received, "RNR-Cancels received") \
  X(naks_sent_flow, "NAKs sent for a flow ID that is too large") \
  X(naks_sent_invalid, "NAKs sent for an invalid request") \
  X(naks_sent_access, "NAKs sent for an access error") \
  X(naks_sent_operational, "NAKs sent for an operational error") \
  X(naks_received_flow, "NAKs received for a flow ID that is too large") \
  X(naks_received_invalid, "NAKs received for an invalid request") \
  X(naks_received_access, "NAKs received for an access error") \
  X(naks_received_operational, "NAKs received for an operational error, or with a reserved code") \
  X(held_at_qwnd_min, "Reductions that QWND_min prevented") \
  X(held_at_qwnd_max, "Increases that QWND_max prevented") \
  X(rate_hint_reductions, "Packets of window given up for a rate hint") \
  X(rate_hint_retirements, "Flow windows that a rate hint took to zero") \
  X(entropy_changes, "Source ports changed after a timeout") \
  X(plane_changes, "Flows moved to another plane") \
  X(plane_failures, "Planes found to pass nothing") \
  X(datagrams_sent, "UD messages sent") \
  X(datagrams_received, "UD messages received") \
  X(handshakes, "Pairs of PSP associations agreed") \
  X(handshakes_refused, "Handshakes that failed for a wrong key") \
  X(mrc_data_sent, "Data packets that went by MRC") \
  X(mrc_data_received, "Data packets that came by MRC") \
  X(mrc_sacks_sent, "MRC's SACKs sent") \
  X(mrc_sacks_received, "MRC's SACKs received") \
  X(mrc_nacks_sent, "MRC's NACKs sent") \
  X(mrc_nacks_received, "MRC's NACKs received") \
  X(mrc_trimmed, "Packets that arrived trimmed") \
  X(mrc_probes_sent, "Reliability probes sent") \
  X(mrc_probes_received, "Reliability probes and endpoint requests answered") \
  X(mrc_entropies_skipped, "Turns that an entropy value missed for congestion") \
  X(mrc_entropies_retired, "Entropy values taken out of use for a loss") \
  X(mrc_entropies_restored, "Entropy values that a probe brought back") \
  X(drop_bad_icrc, "MRC packets with a wrong iCRC") \
  X(drop_malformed, "MRC packets with a length or a field that their opcode does not allow") \
  X(drop_truncated, "Packets shorter than their opcode allows") \
  X(drop_bad_mcrc, "Packets with a wrong mCRC") \
  X(drop_unprotected, "Packets without PSP, where there is a key") \
  X(drop_unknown_spi, "PSP packets of an association that this process does not have") \
  X(drop_bad_icv, "PSP packets that are damaged or forged") \
  X(drop_replayed, "PSP packets that had arrived already, or are too old to tell") \
  X(drop_foreign_opcode, "Packets of another transport") \
  X(drop_bad_version, "Packets with a version other than 0") \
  X(drop_unknown_qp, "Packets for a QP that does not exist or is not ready") \
  X(drop_source_qp, "Packets from a QP other than the peer") \
  X(drop_source_address, "Packets for an RC QP from an address that is not its peer's") \
  X(drop_other_life, "Packets that may be from before a reset") \
  X(drop_early, "Packets of an RC QP that came before their turn, and could not be held") \
  X(drop_duplicate, "Data packets that had arrived already") \
  X(drop_out_of_window, "Data packets beyond the flow's window") \
  X(drop_zero_length, "Writes without a payload") \
  X(drop_stray_response, "Responses that match no request") \
  X(drop_unknown_control, "Control packets of an unknown type") \
  X(drop_datagram_qkey, "UD messages with a wrong Q_Key") \
  X(drop_datagram_no_receive, "UD messages that found no receive") \
  X(drop_datagram_too_long, "UD messages longer than the next receive") \
  X(drop_no_memory, "Steps given up because an allocation failed")
// clang-format on

namespace metaroce::core {

// The data packets of one flow or one plane.
struct Traffic {
  uint64_t sent = 0;
  uint64_t lost = 0;       // As holes in acks showed.
  uint64_t timed_out = 0;  // Lost, or only late.
  uint64_t marked = 0;
  uint64_t reordered = 0;  // Overtaken by a later one on the same path, or their acks were.
};

struct Counters {
#define METAROCE_FIELD(name, help) uint64_t name = 0;
  METAROCE_COUNTERS(METAROCE_FIELD)
#undef METAROCE_FIELD

  // Round trips: bucket i has those under 2^i microseconds that no earlier bucket has; the last has the rest.
  std::array<uint64_t, 20> round_trips{};

  void count_round_trip(Duration rtt) {
    const size_t bucket = std::bit_width(static_cast<uint64_t>(rtt.count()) / 1000);
    ++round_trips[bucket < round_trips.size() ? bucket : round_trips.size() - 1];
  }

  Counters& operator+=(const Counters& other) {
#define METAROCE_ADD(name, help) name += other.name;
    METAROCE_COUNTERS(METAROCE_ADD)
#undef METAROCE_ADD
    for (size_t i = 0; i < round_trips.size(); ++i) round_trips[i] += other.round_trips[i];
    return *this;
  }
};

}  // namespace metaroce::core
