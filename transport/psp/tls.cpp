#include "transport/psp/tls.hpp"

#include <cerrno>
#include <cstring>

#include "transport/psp/hex.hpp"

namespace metaroce::psp {
namespace {

// Without a key exchange there would be no forward secrecy.
constexpr const char* priorities =
    "NONE:+VERS-TLS1.3:+AES-128-GCM:+AEAD:+ECDHE-PSK:+GROUP-X25519:+SIGN-EDDSA-ED25519:%DISABLE_TLS13_COMPAT_"
    "MODE";

void check(int result) {
  if (result != 0) throw std::bad_alloc();
}

}  // namespace

Tls::Tls(const KeyRing& ring, const std::optional<ClusterKey>& key) : ring_(ring) {
  gnutls_session_t session = nullptr;
  check(gnutls_init(&session, (key ? GNUTLS_CLIENT : GNUTLS_SERVER) | GNUTLS_NONBLOCK | GNUTLS_NO_TICKETS));
  session_.reset(session);
  check(gnutls_priority_set_direct(session, priorities, nullptr));
  if (key) {
    gnutls_psk_client_credentials_t client = nullptr;
    check(gnutls_psk_allocate_client_credentials(&client));
    client_.reset(client);
    auto secret = key->secret;
    const gnutls_datum_t datum{reinterpret_cast<unsigned char*>(secret.data()), sizeof secret};
    key_name_ = key->name;
    check(gnutls_psk_set_client_credentials(client, to_hex(key->name).c_str(), &datum, GNUTLS_PSK_KEY_RAW));
    check(gnutls_credentials_set(session, GNUTLS_CRD_PSK, client));
  } else {
    gnutls_psk_server_credentials_t server = nullptr;
    check(gnutls_psk_allocate_server_credentials(&server));
    server_.reset(server);
    gnutls_psk_set_server_credentials_function(server, find_key);
    check(gnutls_credentials_set(session, GNUTLS_CRD_PSK, server));
  }
  gnutls_transport_set_ptr(session, this);
  gnutls_transport_set_push_function(session, push);
  gnutls_transport_set_pull_function(session, pull);
  gnutls_handshake_set_timeout(session, 0);
}

ssize_t Tls::push(gnutls_transport_ptr_t self, const void* bytes, size_t size) try {
  std::vector<std::byte>& output = static_cast<Tls*>(self)->output_;
  const auto* const start = static_cast<const std::byte*>(bytes);
  output.insert(output.end(), start, start + size);
  return static_cast<ssize_t>(size);
} catch (const std::bad_alloc&) {
  errno = ENOMEM;
  return -1;
}

ssize_t Tls::pull(gnutls_transport_ptr_t self, void* bytes, size_t size) {
  wire::Bytes& input = static_cast<Tls*>(self)->input_;
  if (input.empty()) {
    errno = EAGAIN;
    return -1;
  }
  size = std::min(size, input.size());
  std::memcpy(bytes, input.data(), size);
  input = input.subspan(size);
  return static_cast<ssize_t>(size);
}

int Tls::find_key(gnutls_session_t session, const char* name, gnutls_datum_t* secret) try {
  Tls& self = *static_cast<Tls*>(gnutls_transport_get_ptr(session));
  const auto key = self.ring_.find(name);
  if (!key) return -1;
  *secret = {static_cast<unsigned char*>(gnutls_malloc(sizeof key->secret)), sizeof key->secret};
  if (secret->data == nullptr) return -1;
  std::memcpy(secret->data, key->secret.data(), secret->size);
  self.key_name_ = key->name;
  return 0;
} catch (const std::bad_alloc&) {
  return -1;
}

Tls::Progress Tls::advance(wire::Bytes input) {
  input_ = input;
  const int result = is_complete_ ? 0 : gnutls_handshake(session_.get());
  is_complete_ = result == 0;
  return is_complete_ ? Progress::complete : result == GNUTLS_E_AGAIN ? Progress::waiting : Progress::failed;
}

bool Tls::write(wire::Bytes record) {
  return gnutls_record_send(session_.get(), record.data(), record.size()) == std::ssize(record);
}

bool Tls::read(std::span<std::byte> record) {
  return gnutls_record_recv(session_.get(), record.data(), record.size()) == std::ssize(record);
}

}  // namespace metaroce::psp
