#include "transport/link/dpdk/neighbours.hpp"

#include <net/if_arp.h>
#include <netinet/icmp6.h>

#include <algorithm>
#include <cstring>

namespace metaroce::link::dpdk {
namespace {

using namespace std::chrono_literals;
using wire::Address;
using wire::Mac;

constexpr auto ask_every = 100ms;
constexpr auto trusted_for = 5s;
// Whoever sends us a packet gets an entry.
constexpr size_t most_entries = 1 << 16;
constexpr Mac broadcast{0xff, 0xff, 0xff, 0xff, 0xff, 0xff};

struct ArpFrame {
  // The EtherType, and the kinds and sizes of both addresses.
  static constexpr std::array<uint8_t, 8> for_ipv4{0x08, 0x06, 0, 1, 0x08, 0x00, 6, 4};

  Mac destination;
  Mac source;
  std::array<uint8_t, 8> kind;
  uint16_t operation;
  Mac sender_mac;
  std::array<uint8_t, 4> sender;
  Mac target_mac;
  std::array<uint8_t, 4> target;
};
static_assert(sizeof(ArpFrame) == 42);

// A solicitation or an advertisement. Options follow.
struct Discovery {
  uint8_t type;
  uint8_t code;
  uint16_t checksum;
  std::array<uint8_t, 4> flags;
  Address target;
};

struct MacOption {
  uint8_t type;
  uint8_t length;  // In units of 8 bytes.
  Mac mac;
};

constexpr uint8_t solicited = 0x40, overrides = 0x20;
// No router has forwarded a packet that arrives with this.
constexpr uint8_t full_hop_limit = 255;

template <class T>
std::optional<T> read(Neighbours::Bytes bytes) {
  T value;
  if (bytes.size() < sizeof value) return std::nullopt;
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

uint8_t option_of(uint8_t type) {
  return type == ND_NEIGHBOR_SOLICIT ? ND_OPT_SOURCE_LINKADDR : ND_OPT_TARGET_LINKADDR;
}

std::optional<Mac> mac_among(Neighbours::Bytes options, uint8_t type) {
  while (const auto option = read<MacOption>(options)) {
    if (option->length == 0 || option->length * 8U > options.size()) break;
    if (option->type == type) return option->mac;
    options = options.subspan(option->length * 8);
  }
  return std::nullopt;
}

}  // namespace

bool Neighbours::is_ours(const Address& address) const {
  return std::ranges::find(addresses_, address) != addresses_.end();
}

std::optional<Mac> Neighbours::find(const wire::Path& path, Time now) try {
  if (entries_.size() >= most_entries) entries_.clear();
  Entry& entry = entries_[path.remote];
  if (now < entry.ask_at) return entry.mac;
  // The old answer serves meanwhile, unless the route has changed.
  const auto hop = next_hop_(path);
  entry = {hop, hop == entry.hop ? entry.mac : std::nullopt, now + ask_every};
  if (hop) ask(path.local, *hop);
  return entry.mac;
} catch (const std::bad_alloc&) {
  return std::nullopt;  // Sending never throws.
}

void Neighbours::learn(const Address& neighbour, const Mac& mac, Time now) {
  if (wire::is_group(mac)) return;
  for (auto& [destination, entry] : entries_) {
    if (entry.hop != neighbour) continue;
    // What is heard unasked does not put off the next look at the routes.
    if (entry.ask_at <= now + ask_every) entry.ask_at = now + trusted_for;
    entry.mac = mac;
  }
}

void Neighbours::take(Bytes frame, Time now) {
  const auto packet = wire::read_ip_header(frame);
  if (!packet) return take_arp(frame, now);
  if (packet->header.protocol == IPPROTO_ICMPV6 && !packet->header.source.is_v4())
    take_discovery(*packet, now);
}

void Neighbours::take_arp(Bytes frame, Time now) {
  const auto arp = read<ArpFrame>(frame);
  if (!arp || arp->kind != ArpFrame::for_ipv4 || wire::is_group(arp->sender_mac)) return;
  const Address sender = Address::from_v4(arp->sender.data());
  const Address target = Address::from_v4(arp->target.data());
  learn(sender, arp->sender_mac, now);
  if (ntohs(arp->operation) == ARPOP_REQUEST && is_ours(target) && sender != target) {
    send_arp(ARPOP_REPLY, target, sender, arp->sender_mac);
  }
}

void Neighbours::take_discovery(const wire::IpPacket& packet, Time now) {
  const auto& [ip, payload, is_whole] = packet;
  const auto message = read<Discovery>(payload);
  if (!message || !is_whole || message->code != 0 || message->target.is_v4()) return;
  if (ip.hop_limit != full_hop_limit || wire::checksum(payload, ip.pseudo_sum(payload.size())) != 0xffff)
    return;
  const Mac mac =
      mac_among(payload.subspan(sizeof(Discovery)), option_of(message->type)).value_or(ip.source_mac);
  const Address& target = message->target;
  if (message->type == ND_NEIGHBOR_ADVERT) learn(target, mac, now);
  if (message->type != ND_NEIGHBOR_SOLICIT || !is_ours(target) || wire::is_group(mac)) return;

  if (!ip.source.is_unspecified()) {
    learn(ip.source, mac, now);
    send_discovery(ND_NEIGHBOR_ADVERT, solicited | overrides, target, {mac_, mac, target, ip.source});
  } else if (mac != mac_) {
    // Another host is about to take our address.
    const Address all_nodes{{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
    send_discovery(ND_NEIGHBOR_ADVERT, overrides, target,
                   {mac_, {0x33, 0x33, 0, 0, 0, 1}, target, all_nodes});
  }
}

void Neighbours::ask(const Address& from, const Address& neighbour) {
  if (neighbour.is_v4()) return send_arp(ARPOP_REQUEST, from, neighbour, broadcast);
  // The solicited-node group is named after an address's last three bytes.
  const auto& b = neighbour.bytes;
  const Address group{{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xff, b[13], b[14], b[15]}};
  const Mac group_mac{0x33, 0x33, 0xff, b[13], b[14], b[15]};
  send_discovery(ND_NEIGHBOR_SOLICIT, 0, neighbour, {mac_, group_mac, from, group});
}

void Neighbours::send_arp(uint16_t operation, const Address& from, const Address& to, const Mac& mac) {
  ArpFrame arp{mac, mac_, ArpFrame::for_ipv4, htons(operation), mac_};
  if (operation == ARPOP_REPLY) arp.target_mac = mac;
  std::ranges::copy(std::span(from.bytes).last<4>(), arp.sender.begin());
  std::ranges::copy(std::span(to.bytes).last<4>(), arp.target.begin());
  std::array<std::byte, wire::min_frame_size> frame{};
  std::memcpy(frame.data(), &arp, sizeof arp);
  send_(frame);
}

void Neighbours::send_discovery(uint8_t type, uint8_t flags, const Address& target, wire::IpHeader header) {
  struct {
    Discovery head;
    MacOption option;
  } message{{type, 0, 0, {flags}, target}, {option_of(type), 1, mac_}};
  header.protocol = IPPROTO_ICMPV6;
  header.hop_limit = full_hop_limit;
  message.head.checksum =
      wire::checksum(std::as_bytes(std::span(&message, 1)), header.pseudo_sum(sizeof message));
  std::array<std::byte, wire::ethernet_header_size + 40 + sizeof message> frame;
  std::memcpy(wire::write_ip_header(frame, header).data(), &message, sizeof message);
  send_(frame);
}

}  // namespace metaroce::link::dpdk
