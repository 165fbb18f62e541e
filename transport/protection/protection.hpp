// What keeps a packet whole on its way. It is sealed in the link's buffer, and opened before it is read.
#pragma once

#include <functional>

#include "transport/core/counters.hpp"
#include "transport/core/output.hpp"
#include "transport/link/batcher.hpp"

namespace metaroce::protection {

// How packets are protected.
struct Seal {
  core::Sealer* sealer = nullptr;  // Seals them in place, if there is one.
  size_t overhead = 0;
  bool is_encrypted = false;  // They are built elsewhere, so that no link ever holds them in the clear.
};

// Why nothing passes between this process and a peer.
enum class Mismatch : uint8_t { wrong_key, peer_has_no_key, peer_needs_key };

constexpr const char* describe(Mismatch mismatch) {
  return mismatch == Mismatch::wrong_key         ? "wrong key: the two hosts' key files have no key in common"
         : mismatch == Mismatch::peer_has_no_key ? "the peer has no key, and this end has one"
                                                 : "the peer has a key, and this end has none";
}

class Protection {
 public:
  static constexpr size_t max_packets = 64;  // In a batch to open.

  virtual ~Protection() = default;

  virtual Seal seal() = 0;
  // False: there is no key for that peer yet, and the packet has been kept until there is.
  virtual bool encrypt(const link::Destination& /*to*/, wire::Bytes /*packet*/,
                       std::span<std::byte> /*sealed*/) {
    return false;
  }
  // Returns the packets that are sound, without their overhead, and counts the others. Good until the next
  // call.
  virtual std::span<const wire::Bytes> open(const link::Batch& batch, core::Counters& counters) = 0;

  // Agrees and renews keys, at or after `deadline`. That is 0 when it has work at once.
  virtual void serve(core::Time /*now*/, link::Batcher& /*output*/, core::Counters& /*counters*/) {}
  core::Time deadline() const { return deadline_; }
  // Looks for a new key file. One thread calls it, with no lock held.
  virtual void refresh(core::Time /*now*/) {}

  std::function<void(const wire::Address& peer, Mismatch)> on_mismatch = [](const wire::Address&, Mismatch) {
  };

 protected:
  core::Time deadline_ = core::never;
};

}  // namespace metaroce::protection
