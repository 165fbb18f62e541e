// PSP in the place of the mCRC (§4.1). A packet for a peer with no association waits for a handshake.
#pragma once

#include "transport/psp/handshakes.hpp"

namespace metaroce::psp {

class Psp final : public protection::Protection {
 public:
  // Throws os::Error.
  explicit Psp(const Options& options);

  protection::Seal seal() override { return {nullptr, overhead, true}; }
  bool encrypt(const link::Destination& to, wire::Bytes packet, std::span<std::byte> sealed) override;
  std::span<const wire::Bytes> open(const link::Batch& batch, core::Counters& counters) override;
  void serve(core::Time now, link::Batcher& output, core::Counters& counters) override;
  void refresh(core::Time now) override;

 private:
  struct Packet {
    wire::Route route;
    std::vector<std::byte> bytes;
  };
  struct Peer {
    std::optional<Outbound> association;
    KeyRing::Name key_name{};
    uint32_t receiver = 0;  // That has the association.
    core::Time agreed_at;   // Or when its packets began to wait.
    core::Time used_at;
    wire::Route route;      // Of the latest packet.
    bool was_used = false;  // Since the last sweep.
    std::vector<Packet> waiting;
  };

  // Both are for `serve`, and have a bound.
  void hold(Peer& peer, const link::Destination& to, wire::Bytes packet);
  void note(wire::Bytes packet, const wire::Route& route);

  void refuse(wire::Bytes packet, const wire::Route& route, core::Counters& counters);
  void handle(const Packet& packet, const Turn& turn);
  void renew(const wire::Address& host, uint64_t spi, const Turn& turn);
  void install(const Agreement& agreement, const Turn& turn);
  std::vector<Packet> take_waiting(Peer& peer);
  void sweep(const Turn& turn);

  const unsigned slot_;
  const core::Duration key_lifetime_;
  KeyRing ring_;
  Inbounds inbounds_;
  Handshakes handshakes_;
  std::map<PeerName, Peer> peers_;
  std::pair<const PeerName, Peer>* latest_ = nullptr;
  std::vector<PeerName> wanted_;                   // Their first packets have begun to wait.
  std::multimap<core::Time, PeerName> stand_ins_;  // When each is forgotten.
  size_t waiting_bytes_ = 0;
  std::vector<Packet> inbox_;
  core::Time sweep_at_ = core::never;
  std::array<wire::Bytes, max_packets> opened_;
  alignas(64) std::array<std::byte, 65536> clear_;
};

}  // namespace metaroce::psp
