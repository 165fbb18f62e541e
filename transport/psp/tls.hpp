// One end of a TLS 1.3 session with a pre-shared key and X25519, over bytes that the caller carries.
#pragma once

#include <gnutls/gnutls.h>

#include <utility>

#include "transport/psp/key_ring.hpp"

namespace metaroce::psp {

class Tls {
 public:
  enum class Progress : uint8_t { waiting, complete, failed };

  // A client, with a key; or else a server, which takes any of the ring. Throws std::bad_alloc.
  Tls(const KeyRing& ring, const std::optional<ClusterKey>& key);
  Tls(const Tls&) = delete;

  // Goes on with the handshake. Once that is complete, `read` finds what else was in `input`.
  Progress advance(wire::Bytes input);
  bool write(wire::Bytes record);
  bool read(std::span<std::byte> record);
  std::vector<std::byte> take_output() { return std::exchange(output_, {}); }

  const KeyRing::Name& key_name() const { return key_name_; }

 private:
  template <class Handle>
  using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, void (*)(Handle)>;

  static ssize_t push(gnutls_transport_ptr_t self, const void* bytes, size_t size);
  static ssize_t pull(gnutls_transport_ptr_t self, void* bytes, size_t size);
  static int find_key(gnutls_session_t session, const char* name, gnutls_datum_t* secret);

  const KeyRing& ring_;
  KeyRing::Name key_name_{};
  bool is_complete_ = false;
  wire::Bytes input_;
  std::vector<std::byte> output_;
  Owned<gnutls_psk_client_credentials_t> client_{nullptr, gnutls_psk_free_client_credentials};
  Owned<gnutls_psk_server_credentials_t> server_{nullptr, gnutls_psk_free_server_credentials};
  Owned<gnutls_session_t> session_{nullptr, gnutls_deinit};
};

}  // namespace metaroce::psp
