// PSP version 0: AES-128-GCM. An association carries packets one way, under a key that its receiver derives.
#pragma once

#include <gnutls/crypto.h>

#include <array>
#include <bitset>
#include <memory>

#include "transport/wire/bytes.hpp"

namespace metaroce::psp {

using MasterKey = std::array<std::byte, 32>;
using Key = std::array<std::byte, 16>;

// Throw std::bad_alloc.
Key derive_key(const MasterKey& master, uint32_t spi);
void draw_random(std::span<std::byte> bytes);

constexpr size_t header_size = 16;

// Of the kind that we send.
bool has_psp_header(wire::Bytes packet);
uint32_t spi_of(wire::Bytes packet);
// The slot, which is the IV's first byte. A receiver that cannot decrypt has no other way to answer.
uint32_t sender_of(wire::Bytes packet);

class Association {
 public:
  // Throws std::bad_alloc.
  Association(uint32_t spi, Key key);

  uint32_t spi() const { return spi_; }

 protected:
  struct Release {
    void operator()(gnutls_aead_cipher_hd_t cipher) const { gnutls_aead_cipher_deinit(cipher); }
  };

  uint32_t spi_;
  std::unique_ptr<api_aead_cipher_hd_st, Release> cipher_;
};

class Outbound : public Association {
 public:
  Outbound(uint32_t spi, Key key, unsigned slot)
      : Association(spi, key), next_iv_(uint64_t{slot} << 56 | 1) {}

  // `sealed` is longer by the overhead. Each call takes a new IV.
  bool encrypt(wire::Bytes packet, std::span<std::byte> sealed);
  uint64_t bytes() const { return bytes_; }

 private:
  uint64_t next_iv_;
  uint64_t bytes_ = 0;
};

class Inbound : public Association {
 public:
  enum class Verdict : uint8_t { sound, forged, replayed };

  // IVs that may be overtaken. An older one counts as replayed.
  static constexpr uint64_t window = 65536;

  using Association::Association;

  // `packet` is shorter by the overhead, and means nothing unless it is sound.
  Verdict decrypt(wire::Bytes sealed, std::span<std::byte> packet);

 private:
  uint64_t highest_ = 0;
  std::bitset<window> seen_;
};

}  // namespace metaroce::psp
