// What the parts of one QP share.
#pragma once

#include <cstdint>

#include "transport/core/attributes.hpp"
#include "transport/core/memory.hpp"
#include "transport/core/nic.hpp"
#include "transport/core/profile.hpp"
#include "transport/core/time.hpp"
#include "transport/metaroce/packets.hpp"
#include "transport/metaroce/segmentation.hpp"

namespace metaroce::protocol {

// What the handshake has shown of the peer's QP, in this life.
struct Agreement {
  enum class Verdict : uint8_t {
    pending,
    silent,   // It does not answer. That may still change.
    foreign,  // It speaks only the specification.
    ours,
  };

  Verdict verdict = Verdict::pending;
  bool is_open = true;     // Data may pass. After a reset, not before this life can be told from the last.
  bool is_useful = false;  // Work has been posted that is faster or safer with a verdict.
  bool orders_writes = false;
  bool speaks_mrc = false;
  bool has_heard_hello = false;  // So the peer may have our answer, and use what only we understand.
  // These two count from its first hello, since that comes before the data that they explain.
  uint32_t mtu = 0;  // 0 if unknown.
  bool marks_last = false;

  bool is_ours() const { return verdict == Verdict::ours; }
};

struct Context : Segmentation {
  Nic& nic;
  uint32_t number = 0;
  bool is_rc = false;
  Profile profile;

  uint32_t peer = 0;
  uint32_t source = number;  // What packets give as their source QP: see Handshake.
  Attributes attributes;
  Agreement agreement;
  Counters counters;
  ReorderShare held{nic.reorder_pool};
  Time now;            // As the caller last gave it.
  Duration waited{0};  // By the packet at hand, on this host.

  uint32_t reads_requested = 0;  // Reads and atomics of all tags, in each direction.
  uint32_t reads_served = 0;

  // The most that headers and protection add to a payload.
  uint32_t overhead() const { return wire::max_headers + nic.protection_size; }
  bool keeps_rc_order() const { return is_rc && profile.rc_ordering; }
  wire::Base base(wire::Opcode opcode, size_t flow) const {
    return {opcode, static_cast<uint16_t>(flow), peer, source};
  }
  // Control packets name the QPs themselves, whatever their lives.
  wire::Base control_base() const { return {wire::Opcode::control, 0, peer, number}; }

  uint32_t posn_of(const wire::Data& data) const {
    return agreement.has_heard_hello ? data.posn_high << 16 | data.meth.posn : data.meth.posn;
  }
};

}  // namespace metaroce::protocol
