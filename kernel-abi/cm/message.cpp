#include "kernel-abi/cm/message.hpp"

namespace metaroce::cm {
namespace {

constexpr uint32_t magic = 0x4d434d01;  // "MCM", and the version.

// The fields between the magic number and the private data, in their order on the wire.
void each_field(auto& message, auto field) {
  const auto fields = [&](auto&... each) { (field(each), ...); };
  auto& offer = message.offer;
  fields(message.type, message.space, message.datagram, message.reason, message.from, message.to);
  for (auto& byte : message.source.address.bytes) field(byte);
  for (auto& byte : message.destination.address.bytes) field(byte);
  fields(message.source.port, message.destination.port);
  fields(offer.qp_number, offer.qkey, offer.psn, offer.ece_vendor, offer.ece_options);
  fields(offer.mtu, offer.traffic_class, offer.responder_resources, offer.initiator_depth);
  fields(offer.retry_count, offer.rnr_retry_count, offer.flow_control, offer.srq);
}

}  // namespace

size_t private_data_limit(Type type, bool datagram) {
  if (type == Type::request) return datagram ? 180 : 56;
  if (type == Type::reply) return datagram ? 136 : 196;
  if (type == Type::reject) return datagram ? 136 : 148;
  return 0;
}

std::vector<std::byte> encode(const Message& message) {
  std::vector<std::byte> bytes;
  const auto put = [&](auto value) {
    for (size_t i = sizeof value; i-- > 0;)
      bytes.push_back(static_cast<std::byte>(static_cast<uint64_t>(value) >> 8 * i));
  };
  put(magic);
  each_field(message, put);
  for (const uint8_t byte : message.private_data) put(byte);
  return bytes;
}

std::optional<Message> decode(std::span<const std::byte> bytes) {
  if (bytes.size() < header_size) return std::nullopt;
  const auto get = [&]<class T>(T& value) {
    uint64_t number = 0;
    for (const std::byte byte : bytes.first(sizeof value)) number = number << 8 | static_cast<uint8_t>(byte);
    value = static_cast<T>(number);
    bytes = bytes.subspan(sizeof value);
  };
  uint32_t start = 0;
  Message message;
  get(start);
  each_field(message, get);
  if (start != magic || message.type < Type::request || message.type > Type::gone) return std::nullopt;
  if (message.space > Space::ipoib || bytes.size() > private_data_limit(message.type, message.datagram))
    return std::nullopt;
  message.private_data.resize(bytes.size());
  for (uint8_t& byte : message.private_data) get(byte);
  return message;
}

wire::Address wildcard_for(const wire::Address& address) {
  constexpr uint32_t zero = 0;
  return address.is_v4() ? wire::Address::from_v4(&zero) : wire::Address{};
}

bool is_loopback(const wire::Address& address) {
  return address.is_v4() ? address.bytes[12] == 127
                         : address == wire::Address{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}};
}

uint32_t service_of(Space space, const Endpoint& listener) {
  // Modulo a prime, so two addresses that differ in one byte never collide.
  constexpr uint32_t prime = 8179;
  uint32_t remainder = 0;
  for (const uint8_t byte : listener.address.bytes) remainder = (remainder << 8 | byte) % prime;
  const uint32_t address = is_wildcard(listener.address) ? !listener.address.is_v4() : 2 + remainder;
  return 1U << 31 | static_cast<uint32_t>(space) << 29 | address << 16 | listener.port;
}

}  // namespace metaroce::cm
