// The connection manager's messages. docs/connection-manager.md has their layout.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "transport/wire/address.hpp"

namespace metaroce::cm {

// One end's random name for a connection. Knowing it is what proves a message genuine. Never 0.
using Token = uint64_t;

enum class Type : uint8_t { request = 1, wait, reply, ready, reject, disconnect, probe, alive, gone };

// rdma_cm's port spaces.
enum class Space : uint8_t { tcp, udp, ib, ipoib };

// Why a request was rejected, in InfiniBand's numbers, which programs know.
enum class Reason : uint8_t {
  none = 0,
  timeout = 4,
  no_listener = 8,
  stale = 10,
  program = 28,
  vendor_option = 35
};

struct Endpoint {
  wire::Address address;
  uint16_t port = 0;

  auto operator<=>(const Endpoint&) const = default;
};

// What one end says of its own QP.
struct Offer {
  uint32_t qp_number = 0;
  uint32_t qkey = 0;
  uint32_t psn = 0;
  uint32_t ece_vendor = 0;
  uint32_t ece_options = 0;
  uint8_t mtu = 0;  // enum ibv_mtu
  uint8_t traffic_class = 0;
  uint8_t responder_resources = 0;
  uint8_t initiator_depth = 0;
  uint8_t retry_count = 0;
  uint8_t rnr_retry_count = 0;
  uint8_t flow_control = 0;
  uint8_t srq = 0;

  bool operator==(const Offer&) const = default;
};

struct Message {
  Type type{};
  Token from = 0;
  Token to = 0;  // 0 until the sender has learnt it.
  Space space{};
  uint8_t datagram = 0;  // Not 0: it looks up a UD QP, and makes no connection.
  Reason reason{};
  Endpoint source;
  Endpoint destination;
  Offer offer;
  std::vector<uint8_t> private_data;

  bool operator==(const Message&) const = default;
};

constexpr size_t header_size = 88;
constexpr size_t max_message_size = header_size + 196;

// As much as a kernel's connection manager carries, so that what works here works on a NIC.
size_t private_data_limit(Type type, bool datagram);

std::vector<std::byte> encode(const Message& message);
std::optional<Message> decode(std::span<const std::byte> bytes);

// The address that stands for all of one family.
wire::Address wildcard_for(const wire::Address& address);
inline bool is_wildcard(const wire::Address& address) { return address == wildcard_for(address); }
bool is_loopback(const wire::Address& address);

// The QP number at which a listener gets its requests.
uint32_t service_of(Space space, const Endpoint& listener);
inline uint32_t wildcard_service_of(Space space, const Endpoint& destination) {
  return service_of(space, {wildcard_for(destination.address), destination.port});
}
constexpr bool is_service(uint32_t qp_number) { return qp_number >> 31; }

}  // namespace metaroce::cm
