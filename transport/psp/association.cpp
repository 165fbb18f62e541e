#include "transport/psp/association.hpp"

#include <gnutls/gnutls.h>

#include <algorithm>
#include <utility>

#include "transport/psp/options.hpp"
#include "transport/wire/big_endian.hpp"

namespace metaroce::psp {
namespace {

// The next header is 253, for experiments, which is no MetaRoCE opcode. There is no cookie, and nothing after
// the IV stays in the clear.
constexpr uint32_t first_word = 0xfd010001;
constexpr size_t spi_at = 4, iv_at = 8, icv_size = 16;
constexpr size_t nonce_size = header_size - spi_at;
static_assert(header_size + icv_size == overhead);

}  // namespace

// SP 800-108 in counter mode: the counter, the label "Pv0", the SPI and the key's length in bits.
Key derive_key(const MasterKey& master, uint32_t spi) {
  std::array<std::byte, 16> input{};
  size_t at = 0;
  for (const uint32_t word : {1U, 0x50763000U, spi, 128U})
    wire::store(input, std::exchange(at, at + 4), word);
  Key key{};
  if (gnutls_hmac_fast(GNUTLS_MAC_AES_CMAC_256, master.data(), master.size(), input.data(), input.size(),
                       key.data()) != 0)
    throw std::bad_alloc();
  return key;
}

void draw_random(std::span<std::byte> bytes) {
  if (gnutls_rnd(GNUTLS_RND_KEY, bytes.data(), bytes.size()) != 0) throw std::bad_alloc();
}

bool has_psp_header(wire::Bytes packet) {
  return packet.size() >= header_size && wire::load<uint32_t>(packet, 0) == first_word;
}

uint32_t spi_of(wire::Bytes packet) { return wire::load<uint32_t>(packet, spi_at); }

uint32_t sender_of(wire::Bytes packet) { return wire::load<uint8_t>(packet, iv_at); }

Association::Association(uint32_t spi, Key key) : spi_(spi) {
  const gnutls_datum_t datum{reinterpret_cast<unsigned char*>(key.data()), sizeof key};
  gnutls_aead_cipher_hd_t cipher = nullptr;
  if (gnutls_aead_cipher_init(&cipher, GNUTLS_CIPHER_AES_128_GCM, &datum) != 0) throw std::bad_alloc();
  cipher_.reset(cipher);
}

bool Outbound::encrypt(wire::Bytes packet, std::span<std::byte> sealed) {
  wire::store(sealed, 0, first_word);
  wire::store(sealed, spi_at, spi_);
  wire::store(sealed, iv_at, next_iv_++);
  bytes_ += packet.size();
  size_t size = sealed.size() - header_size;
  return gnutls_aead_cipher_encrypt(cipher_.get(), &sealed[spi_at], nonce_size, sealed.data(), header_size,
                                    icv_size, packet.data(), packet.size(), &sealed[header_size], &size) == 0;
}

Inbound::Verdict Inbound::decrypt(wire::Bytes sealed, std::span<std::byte> packet) {
  // The header that is checked is the one that is used, even if the packet lies in shared memory.
  std::array<std::byte, header_size> header{};
  std::copy_n(sealed.begin(), header_size, header.begin());
  size_t size = packet.size();
  if (gnutls_aead_cipher_decrypt(cipher_.get(), &header[spi_at], nonce_size, header.data(), header_size,
                                 icv_size, &sealed[header_size], sealed.size() - header_size, packet.data(),
                                 &size) != 0) {
    return Verdict::forged;
  }
  const auto iv = wire::load<uint64_t>(header, iv_at);
  if (iv <= highest_ && (highest_ - iv >= window || seen_[iv % window])) return Verdict::replayed;
  if (iv > highest_) {
    for (uint64_t i = std::min(iv - highest_, window); i != 0; --i) seen_[(highest_ + i) % window] = false;
    highest_ = iv;
  }
  seen_[iv % window] = true;
  return Verdict::sound;
}

}  // namespace metaroce::psp
