#include "transport/link/udp/side_link.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "transport/wire/big_endian.hpp"
#include "transport/wire/ip_frame.hpp"

namespace metaroce::link {

SideLink::SideLink(std::unique_ptr<Link> inner, os::Fd socket, size_t frame_size, uint16_t port)
    : LinkWrapper(std::move(inner)),
      socket_(std::move(socket)),
      port_(port),
      frames_(max_frames * frame_size) {}

std::span<const Batch> SideLink::receive() {
  batches_.clear();
  const size_t size = frames_.size() / max_frames;
  for (size_t i = 0; i < max_frames; ++i) {
    std::optional<Batch> batch;
    if (!read(std::span(frames_).subspan(i * size, size), batch)) break;
    if (batch) batches_.push_back(*batch);
  }
  const auto others = LinkWrapper::receive();
  if (batches_.empty()) return others;
  batches_.insert(batches_.end(), others.begin(), others.end());
  return batches_;
}

std::optional<Batch> SideLink::unframe(wire::Bytes frame, int interface) {
  const auto packet = wire::read_ip_header(frame);
  const netdev::Interface* const owner =
      packet ? ingress_.snapshot().owner(packet->header.destination, interface) : nullptr;
  if (owner == nullptr || packet->payload.size() <= wire::udp_header_size ||
      wire::load<uint16_t>(packet->payload, 4) < packet->payload.size()) {
    ++counters_.rx_bad_frames;
    return std::nullopt;
  }
  if (!ingress_.admits(interface)) {
    ++counters_.rx_unchosen;
    return std::nullopt;
  }
  const wire::IpHeader& header = packet->header;
  const wire::Bytes bytes = packet->payload.subspan(wire::udp_header_size);
  const auto length = wire::load<uint16_t>(packet->payload, 4);
  ++counters_.rx_packets;
  counters_.rx_bytes += bytes.size();
  return Batch{.route = {.path = {header.destination, header.source, owner->index},
                         .entropy = wire::load<uint16_t>(packet->payload, 0),
                         .dscp = static_cast<uint8_t>(header.traffic_class >> 2),
                         .ecn = static_cast<wire::Ecn>(header.traffic_class & 3),
                         .flow_label = header.flow_label,
                         .udp_length = length > packet->payload.size() ? length : uint16_t{0}},
               .bytes = bytes,
               .stride = bytes.size()};
}

std::span<std::byte> SideLink::add_headers(const Batch& batch) {
  wire::Route route = batch.route;
  route.entropy = source_port(route);
  const auto frame = std::span(outgoing_).first(headroom + batch.bytes.size());
  wire::write_udp_headers(frame.last(wire::udp_headers_size(route.path.remote) + batch.bytes.size()), route,
                          port_, wire::Checksums::ip);
  return frame;
}

void SideLink::send_raw(int socket, wire::Bytes ip_packet, const SocketAddress& to, const Batch& batch) {
  ++counters_.tx_calls;
  if (syscall(SYS_sendto, socket, ip_packet.data(), ip_packet.size(), MSG_DONTWAIT, &to, to.size()) >= 0) {
    ++counters_.tx_packets;
    counters_.tx_bytes += batch.bytes.size();
  } else {
    ++counters_.tx_dropped;
    counters_.tx_too_large += errno == EMSGSIZE ? 1 : 0;
  }
}

void SideLink::set_snapshot(const std::shared_ptr<const netdev::Snapshot>& snapshot) {
  ingress_.set_snapshot(snapshot);
  LinkWrapper::set_snapshot(snapshot);
}

std::shared_ptr<void> SideLink::add_plane(const wire::Address& local) {
  using Both = std::array<std::shared_ptr<void>, 2>;
  return std::make_shared<Both>(Both{ingress_.add_plane(local), LinkWrapper::add_plane(local)});
}

Counters SideLink::counters() const {
  Counters sum = LinkWrapper::counters();
  for (const auto each : {&Counters::tx_packets, &Counters::tx_bytes, &Counters::tx_calls,
                          &Counters::tx_dropped, &Counters::tx_too_large, &Counters::rx_packets,
                          &Counters::rx_bytes, &Counters::rx_bad_frames, &Counters::rx_unchosen}) {
    sum.*each += counters_.*each;
  }
  return sum;
}

}  // namespace metaroce::link
