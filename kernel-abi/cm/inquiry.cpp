#include "kernel-abi/cm/inquiry.hpp"

#include "kernel-abi/cm/timing.hpp"
#include "transport/link/udp/udp_socket.hpp"
#include "transport/os/system.hpp"

namespace metaroce::cm {

Inquiry::Inquiry(const wire::Address& host, uint16_t port, int interface) : socket_(link::open_udp_socket()) {
  const auto address = link::SocketAddress::of(host, port, interface);
  if (connect(socket_.get(), &address.any, address.size()) != 0) socket_ = {};
}

// A process that has the port ignores an empty datagram.
bool Inquiry::ask(Time now) {
  if (now - asked_at_ < retry_interval(0)) return false;
  asked_at_ = now;
  ::send(socket_.get(), "", 0, 0);
  return true;
}

bool Inquiry::is_refused(Time now) {
  if (os::get_option(socket_.get(), SOL_SOCKET, SO_ERROR) == ECONNREFUSED) refused_at_ = asked_at_;
  return now - refused_at_ < 2 * probe_interval;
}

}  // namespace metaroce::cm
