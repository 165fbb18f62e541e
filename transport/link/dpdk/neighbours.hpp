// ARP (RFC 826) and neighbour discovery (RFC 4861) for one port. It has no socket or clock.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <vector>

#include "transport/wire/ip_frame.hpp"

namespace metaroce::link::dpdk {

class Neighbours {
 public:
  using Time = std::chrono::steady_clock::time_point;
  using Bytes = std::span<const std::byte>;
  // The router for a path, or its far end itself. None: there is no route.
  using NextHop = std::function<std::optional<wire::Address>(const wire::Path&)>;

  Neighbours(const wire::Mac& mac, NextHop next_hop, std::function<void(Bytes)> send)
      : mac_(mac), next_hop_(std::move(next_hop)), send_(std::move(send)) {}

  // Those that it answers for.
  void set_addresses(const std::vector<wire::Address>& addresses) { addresses_ = addresses; }
  bool is_ours(const wire::Address& address) const;

  // Where frames for the path's far end go. If that is unknown or long unconfirmed, it asks, though not
  // often.
  std::optional<wire::Mac> find(const wire::Path& path, Time now);
  // Learns from any frame that is its business, and answers.
  void take(Bytes frame, Time now);

 private:
  struct Entry {
    std::optional<wire::Address> hop;
    std::optional<wire::Mac> mac;
    Time ask_at;
  };

  void take_arp(Bytes frame, Time now);
  void take_discovery(const wire::IpPacket& packet, Time now);
  void learn(const wire::Address& neighbour, const wire::Mac& mac, Time now);
  void ask(const wire::Address& from, const wire::Address& neighbour);
  void send_arp(uint16_t operation, const wire::Address& from, const wire::Address& to, const wire::Mac& mac);
  void send_discovery(uint8_t type, uint8_t flags, const wire::Address& target, wire::IpHeader header);

  const wire::Mac mac_;
  const NextHop next_hop_;
  const std::function<void(Bytes)> send_;
  std::vector<wire::Address> addresses_;
  std::map<wire::Address, Entry> entries_;  // By destination.
};

}  // namespace metaroce::link::dpdk
