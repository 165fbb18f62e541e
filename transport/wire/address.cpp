#include "transport/wire/address.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>
#include <cstring>

namespace metaroce::wire {
namespace {

constexpr std::array<uint8_t, 12> v4_prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
constexpr unsigned v4_prefix_bits = 96;

}  // namespace

Address Address::from_bytes(const void* sixteen_bytes) {
  Address address;
  std::memcpy(address.bytes.data(), sixteen_bytes, address.bytes.size());
  return address;
}

Address Address::from_v4(const void* four_bytes) {
  Address address;
  std::ranges::copy(v4_prefix, address.bytes.begin());
  std::memcpy(&address.bytes[v4_prefix.size()], four_bytes, 4);
  return address;
}

std::optional<Address> Address::parse(std::string_view text) {
  const std::string terminated(text);
  std::array<uint8_t, 16> raw{};
  if (inet_pton(AF_INET, terminated.c_str(), raw.data()) == 1) return from_v4(raw.data());
  if (inet_pton(AF_INET6, terminated.c_str(), raw.data()) == 1) return Address{raw};
  return std::nullopt;
}

bool Address::is_v4() const { return std::equal(v4_prefix.begin(), v4_prefix.end(), bytes.begin()); }

std::string Address::to_string() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return is_v4() ? inet_ntop(AF_INET, &bytes[v4_prefix.size()], text.data(), text.size())
                 : inet_ntop(AF_INET6, bytes.data(), text.data(), text.size());
}

std::optional<Prefix> Prefix::parse(std::string_view text) {
  const size_t slash = text.find('/');
  if (slash == std::string_view::npos) return std::nullopt;
  const auto network = Address::parse(text.substr(0, slash));
  const char* const end = text.data() + text.size();
  uint8_t length = 0;
  const auto [stop, error] = std::from_chars(text.data() + slash + 1, end, length);
  if (!network || error != std::errc{} || stop != end) return std::nullopt;
  const bool written_as_v4 = text.find(':') == std::string_view::npos;
  const unsigned bits = length + (written_as_v4 ? v4_prefix_bits : 0);
  if (bits > 128) return std::nullopt;
  return Prefix{*network, bits};
}

Address Prefix::with_host_of(const Address& address) const {
  Address result;
  for (int i = 0; i < 16; ++i) {
    const auto mask = static_cast<uint8_t>(0xff00 >> std::clamp(static_cast<int>(bits) - 8 * i, 0, 8));
    result.bytes[i] = (network.bytes[i] & mask) | (address.bytes[i] & ~mask);
  }
  return result;
}

std::string Prefix::to_string() const {
  return network.to_string() + "/" + std::to_string(network.is_v4() ? bits - v4_prefix_bits : bits);
}

}  // namespace metaroce::wire
