// TLS 1.3 over TCP, with the library and the cipher that PSP uses.
//
//   tls-stream receive|send ADDRESS SECONDS
//
// The receiver prints its Gbit/s.
#include <arpa/inet.h>
#include <gnutls/gnutls.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <string>
#include <vector>

#include "tools/lab/checked.hpp"

namespace {

using metaroce::lab::checked;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr size_t message_size = 1 << 20;
constexpr Seconds warm_up(0.25);

ssize_t succeed(ssize_t result) {
  if (result < 0) throw std::runtime_error(gnutls_strerror(static_cast<int>(result)));
  return result;
}

// What it allocates lasts as long as the process.
gnutls_session_t shake_hands(int socket, bool is_server) {
  gnutls_session_t session = nullptr;
  succeed(gnutls_init(&session,
                      (is_server ? GNUTLS_SERVER : GNUTLS_CLIENT) | GNUTLS_NO_TICKETS | GNUTLS_NO_SIGNAL));
  succeed(gnutls_priority_set_direct(
      session, "NORMAL:-VERS-ALL:+VERS-TLS1.3:-CIPHER-ALL:+AES-128-GCM:+ECDHE-PSK", nullptr));
  if (is_server) {
    gnutls_psk_server_credentials_t credentials = nullptr;
    succeed(gnutls_psk_allocate_server_credentials(&credentials));
    gnutls_psk_set_server_credentials_function(
        credentials, [](gnutls_session_t, const char*, gnutls_datum_t* key) {
          *key = {static_cast<unsigned char*>(gnutls_calloc(32, 1)), 32};
          return 0;
        });
    succeed(gnutls_credentials_set(session, GNUTLS_CRD_PSK, credentials));
  } else {
    gnutls_psk_client_credentials_t credentials = nullptr;
    std::array<unsigned char, 32> zeros{};
    const gnutls_datum_t key{zeros.data(), zeros.size()};
    succeed(gnutls_psk_allocate_client_credentials(&credentials));
    succeed(gnutls_psk_set_client_credentials(credentials, "bench", &key, GNUTLS_PSK_KEY_RAW));
    succeed(gnutls_credentials_set(session, GNUTLS_CRD_PSK, credentials));
  }
  gnutls_transport_set_int(session, socket);
  succeed(gnutls_handshake(session));
  return session;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string role = argc == 4 ? argv[1] : "";
  sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(2767)};
  if ((role != "receive" && role != "send") || inet_pton(AF_INET, argv[2], &address.sin_addr) != 1)
    throw std::invalid_argument("usage: tls-stream receive|send ADDRESS SECONDS");
  const Seconds duration(std::stod(argv[3]));
  const auto* const name = reinterpret_cast<const sockaddr*>(&address);
  const int tcp = checked(socket(AF_INET, SOCK_STREAM, 0), "socket");
  checked(setsockopt(tcp, IPPROTO_TCP, TCP_CONGESTION, "cubic", 5), "choose cubic");
  std::vector<char> message(message_size);
  size_t bytes = 0;
  const auto at = [&] { return &message[bytes % message_size]; };
  const auto rest = [&] { return message_size - bytes % message_size; };
  if (role == "send") {
    checked(connect(tcp, name, sizeof address), "connect");
    auto* const session = shake_hands(tcp, false);
    // Until the receiver has had enough.
    for (ssize_t sent = 0; (sent = gnutls_record_send(session, at(), rest())) > 0;) bytes += sent;
    return 0;
  }
  checked(bind(tcp, name, sizeof address), "bind");
  checked(listen(tcp, 1), "listen");
  auto* const session = shake_hands(checked(accept(tcp, nullptr, nullptr), "accept"), true);
  const auto start = Clock::now() + warm_up;
  for (auto now = Clock::now(); now < start + duration; now = Clock::now()) {
    if (now < start) bytes = 0;
    bytes += succeed(gnutls_record_recv(session, at(), rest()));
  }
  std::printf("%f\n", static_cast<double>(bytes) * 8e-9 / duration.count());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "tls-stream: %s\n", error.what());
  return 1;
}
