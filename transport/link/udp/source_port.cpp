#include "transport/link/udp/source_port.hpp"

#include <netinet/udp.h>

#include <tuple>

#include "transport/link/udp/udp_socket.hpp"
#include "transport/os/system.hpp"

namespace metaroce::link {
namespace {

constexpr uint8_t lead_to_connect = 16, longest_lead = 64;

}  // namespace

SourcePort::SourcePort(os::Fd socket) : socket_(std::move(socket)), number_(bound_port(socket_.get())) {}

bool SourcePort::use_for(const wire::Route& route, uint16_t port) {
  if (route.path != favourite_.path || route.dscp != favourite_.dscp || route.ecn != favourite_.ecn) {
    if (lead_ != 0) --lead_;
    if (lead_ != 0) return false;
    disconnect();
    favourite_ = route;
  }
  if (lead_ < longest_lead) ++lead_;
  if (lead_ == lead_to_connect && !is_connected_) {
    is_connected_ = true;
    if (!connect(port)) {
      disconnect();
      lead_ = longest_lead;
    }
  }
  return is_connected_;
}

// The kernel chooses the source address, which must be the route's.
bool SourcePort::connect(uint16_t port) {
  const os::NoCancel no_cancel;
  const wire::Path& path = favourite_.path;
  const SocketAddress remote = SocketAddress::of(path.remote, port);
  SocketAddress local{};
  socklen_t size = sizeof local;
  const int traffic_class = traffic_class_of(favourite_);
  return !path.remote.is_link_local_v6() &&
         (path.remote.is_v4() ? os::set_option(get(), IPPROTO_IP, IP_TOS, traffic_class)
                              : os::set_option(get(), IPPROTO_IPV6, IPV6_TCLASS, traffic_class)) &&
         ::connect(get(), &remote.any, remote.size()) == 0 && getsockname(get(), &local.any, &size) == 0 &&
         local.address() == path.local;
}

void SourcePort::disconnect() {
  lead_ = 0;
  if (!std::exchange(is_connected_, false)) return;
  zero_copy_ = {};
  const os::NoCancel no_cancel;
  const sockaddr nowhere{.sa_family = AF_UNSPEC};
  std::ignore = ::connect(get(), &nowhere, sizeof nowhere);
  // Or an ICMP message that came meanwhile would fail the next datagram.
  os::get_option(get(), SOL_SOCKET, SO_ERROR);
}

bool SourcePort::set_segment_size(size_t size) {
  if (size != segment_size_ && os::set_option(get(), IPPROTO_UDP, UDP_SEGMENT, static_cast<int>(size)))
    segment_size_ = size;
  return size == segment_size_;
}

}  // namespace metaroce::link
