// What the parts of one MRC QP share.
#pragma once

#include "transport/core/attributes.hpp"
#include "transport/core/memory.hpp"
#include "transport/core/nic.hpp"
#include "transport/core/profile.hpp"
#include "transport/mrc/codec.hpp"

namespace metaroce::mrc {

using namespace core;

// Who sets a QP up. MRC leaves that to others (§10.1.2), and has no receives of its own.
class Owner {
 public:
  // Takes the oldest receive for a Write with immediate, and returns its ID.
  virtual std::optional<uint64_t> take_receive() = 0;
  // Whether the address is one of the peer's.
  virtual bool admits(const wire::Address& source) = 0;
  // A packet was dropped that may be from another life of the peer's QP.
  virtual void doubt_life() = 0;

 protected:
  ~Owner() = default;
};

// What the owner knows of the peer. It may change at any time.
struct Terms {
  enum class Peer : uint8_t { unknown, ours, foreign };

  Peer peer = Peer::foreign;
  uint16_t pkey = default_pkey;
  bool is_open = true;  // After a reset nothing passes until this life can be told from the last.
};

// How the fabric trims packets (§7.5.3).
struct Trimming {
  bool is_used = false;  // Data goes as trimmable.
  uint8_t dscp = 44;
  uint8_t last_hop_dscp = 45;
};

struct Context {
  Nic& nic;
  TagHost& host;
  Owner& owner;
  const Profile& profile;
  const Attributes& attributes;
  Counters& counters;
  uint32_t number = 0;
  uint32_t peer = 0;
  uint32_t mtu = 1024;
  Trimming trimming;

  Terms terms;
  Time now;            // As the caller last gave it.
  Duration waited{0};  // By the packet at hand, on this host.

  // In packets.
  uint32_t window() const { return profile.mrc_mpr * mpr_unit; }
  uint32_t packets_in(uint64_t length) const { return length == 0 ? 1 : (length - 1) / mtu + 1; }
  Bth bth(Psn psn) const { return {.pkey = terms.pkey, .qp = peer, .psn = psn}; }
};

// What a packet counts for in a window: its UDP length, and 40 (§8.3.1).
constexpr uint32_t nominal_size(size_t packet) { return 8 + packet + 4 + 40; }

}  // namespace metaroce::mrc
