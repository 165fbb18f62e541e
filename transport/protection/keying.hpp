// The only packets that a process with a key sends in the clear. docs/security.md has the exchange.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "transport/wire/bytes.hpp"

namespace metaroce::protection {

struct Keying {
  // The first four are the flights of a handshake.
  enum class Kind : uint8_t { hello = 1, answer, finish, done, wrong_key, key_needed, unknown_spi };

  // `packet` has no mCRC.
  static std::optional<Keying> read(wire::Bytes packet);
  // With its mCRC.
  std::vector<std::byte> write() const;

  Kind kind = Kind::hello;
  uint32_t destination_qp = 0;
  uint32_t source_qp = 0;
  uint64_t id = 0;  // Of the handshake; or the SPI that is unknown.
  wire::Bytes data;
  bool is_returned = false;  // A hello travels as an echo, which a peer with no key sends back.
};

}  // namespace metaroce::protection
