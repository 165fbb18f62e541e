#include "transport/link/udp/socket_store.hpp"

#include <sys/ioctl.h>

#include "transport/link/udp/steering.hpp"
#include "transport/link/udp/udp_socket.hpp"
#include "transport/os/system.hpp"
#include "transport/os/unix_socket.hpp"

namespace metaroce::link {
namespace {

os::Fd new_socket() {
  os::Fd socket = open_udp_socket();
  if (!socket) throw os::system_error("open a UDP socket");
  prepare_to_receive(socket.get());
  return socket;
}

}  // namespace

SocketStore SocketStore::create(Index& index) {
  auto [in, out] = os::open_pair();
  if (!in) throw os::system_error("open a socket pair");
  SocketStore store{std::move(in), std::move(out), &index};
  // The default buffer holds a little fewer messages than there are slots.
  os::set_option(store.in.get(), SOL_SOCKET, SO_SNDBUF, 1 << 20);
  return store;
}

void SocketStore::add_first() const {
  const os::Fd first = new_socket();
  if (!steer(first.get(), {}, {})) throw os::system_error("attach a filter to a UDP socket");
  // Until it is bound it does not share, or it could slip into some other program's group.
  os::set_option(first.get(), SOL_SOCKET, SO_REUSEPORT, 0);
  keep(first);
}

os::Fd SocketStore::fetch(unsigned slot, uint16_t port) const {
  for (uint32_t next = 0; (next = index->bound) <= slot;) {
    if (index->inodes[next] == 0) keep(new_socket());
    const os::Fd socket = find(next);
    // EINVAL: another member has bound it.
    if (!bind_port(socket.get(), port) && errno != EINVAL) {
      throw os::system_error("bind UDP port " + std::to_string(port));
    }
    os::set_option(socket.get(), SOL_SOCKET, SO_REUSEPORT, 1);
    index->bound.compare_exchange_strong(next, next + 1);
  }
  return find(slot);
}

// It becomes the socket of the first slot that has none.
void SocketStore::keep(const os::Fd& socket) const {
  if (!os::send_parcel(in.get(), 0, {socket.get()})) throw os::system_error("keep a UDP socket");
  const uint64_t inode = os::inode_of(socket.get());
  for (auto& entry : index->inodes) {
    if (uint64_t none = 0; entry.compare_exchange_strong(none, inode)) return;
  }
}

// Each message is one byte long, so a socket lies at or near the offset of its slot. Other members move
// the offset too, which only makes the search longer.
os::Fd SocketStore::find(unsigned slot) const {
  int messages = 0;
  ioctl(out.get(), FIONREAD, &messages);
  for (int step = 0; step < 1000 * messages; ++step) {
    os::set_option(out.get(), SOL_SOCKET, SO_PEEK_OFF, (slot + step) % messages);
    auto parcel = os::receive_parcel(out.get(), MSG_PEEK);
    if (!parcel && errno != EAGAIN) throw os::system_error("fetch a UDP socket");
    if (parcel && os::inode_of(parcel->descriptors.at(0).get()) == index->inodes[slot]) {
      return std::move(parcel->descriptors[0]);
    }
  }
  throw os::system_error("find the socket of slot " + std::to_string(slot), EPROTO);
}

}  // namespace metaroce::link
