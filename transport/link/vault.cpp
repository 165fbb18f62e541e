#include "transport/link/vault.hpp"

#include <array>

#include "transport/link/system.hpp"
#include "transport/link/udp_socket.hpp"
#include "transport/link/unix_socket.hpp"

namespace metaroce::link {

Vault Vault::create() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw system_error("open a socket pair");
  }
  Vault vault{Fd(ends[0]), Fd(ends[1])};
  // The default buffer holds a little fewer messages than there are slots.
  set_option(vault.in.get(), SOL_SOCKET, SO_SNDBUF, 1 << 20);
  return vault;
}

Fd Vault::fetch(unsigned slot, uint16_t port) const {
  const std::string what = "a socket for UDP port " + std::to_string(port);
  // Each message is one byte long, so an offset in the queue is a slot.
  if (!set_option(out.get(), SOL_SOCKET, SO_PEEK_OFF, slot)) throw system_error("find " + what);
  Fd socket;
  if (auto parcel = receive_parcel(out.get(), MSG_PEEK)) {
    if (parcel->label != slot || parcel->descriptors.size() != 1) throw system_error("find " + what, EPROTO);
    socket = std::move(parcel->descriptors[0]);
  } else if (errno == EAGAIN) {
    socket = open_udp_socket();
    if (!socket) throw system_error("open " + what);
    prepare_to_receive(socket.get());
    if (!send_parcel(in.get(), slot, {socket.get()})) throw system_error("keep " + what);
  } else {
    throw system_error("fetch " + what);
  }
  // It is bound only once it is safe here: if its maker dies in between, its next owner binds it.
  if (bound_port(socket.get()) == 0 && !bind_port(socket.get(), port)) throw system_error("bind " + what);
  return socket;
}

}  // namespace metaroce::link
