// Where a transport puts its packets.
#pragma once

#include <cstdint>
#include <cstring>

#include "transport/wire/address.hpp"
#include "transport/wire/bytes.hpp"

namespace metaroce::core {

// Protects packets in place. Each has room around it for what its protection adds.
class Sealer {
 public:
  virtual void seal(std::span<std::byte> packet) = 0;
  // First copies to `payload`, which is part of the packet. Some can do both in one pass.
  virtual void fill_and_seal(std::span<std::byte> packet, std::span<std::byte> payload,
                             const std::byte* from) {
    std::memcpy(payload.data(), from, payload.size());
    seal(packet);
  }

 protected:
  ~Sealer() = default;
};

// Room for a packet. Its headers are written first, and then one of the two calls finishes it.
struct Unsealed {
  std::span<std::byte> packet;
  Sealer* sealer = nullptr;
  std::span<std::byte> payload;

  void seal() const {
    if (sealer != nullptr) sealer->seal(packet);
  }
  void fill(const std::byte* from) const {
    if (sealer != nullptr) return sealer->fill_and_seal(packet, payload, from);
    std::memcpy(payload.data(), from, payload.size());
  }
};

// Names the buffer that a packet left in. 0: the link need not hear of the packet again.
using Ticket = uint32_t;

class Output {
 public:
  // Room for a packet to the QP `qp`, which is sent only if `commit` follows. It may be longer than asked
  // for, where the link wants short packets padded. `is_tracked`: the caller will say when it has arrived.
  virtual Unsealed reserve(const wire::Route& route, uint32_t qp, size_t size, bool is_tracked) = 0;
  virtual Ticket commit() = 0;
  // The peer has had so many more packets from that buffer, each of which was sent only once.
  virtual void arrived(Ticket /*ticket*/, uint32_t /*packets*/) {}

 protected:
  ~Output() = default;
};

}  // namespace metaroce::core
