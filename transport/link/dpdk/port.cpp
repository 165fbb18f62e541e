#include "transport/link/dpdk/port.hpp"

#include <rte_ethdev.h>

#include <algorithm>
#include <array>

#include "transport/os/system.hpp"

namespace metaroce::link::dpdk {
namespace {

// A datagram is never sent again, so the first ones must outlast the search for a neighbour.
constexpr size_t most_waiting = 512;
constexpr auto longest_wait = std::chrono::seconds(3);

std::span<std::byte> frame_of(const rte_mbuf& buffer) {
  return {rte_pktmbuf_mtod(&buffer, std::byte*), buffer.data_len};
}

}  // namespace

void FreeMbuf::operator()(rte_mbuf* buffer) const { rte_pktmbuf_free(buffer); }

Port::Port(const Device& device, uint16_t udp_port, const Ingress& ingress, Counters& counters)
    : device_(device),
      udp_port_(udp_port),
      counters_(counters),
      neighbours_(
          device.mac,
          [this, &ingress](const wire::Path& path) {
            return ingress.snapshot().routes.next_hop(path.local, path.remote, interface());
          },
          [this](Neighbours::Bytes frame) {
            Mbuf buffer = allocate(frame.size());
            if (!buffer) return;
            wire::copy(frame, frame_of(*buffer).data());
            send(std::move(buffer));
          }) {
  outgoing_.reserve(max_burst);
  received_.reserve(max_burst);
  waiting_.reserve(most_waiting);
}

Mbuf Port::allocate(size_t size) {
  Mbuf buffer(rte_pktmbuf_alloc(device_.pool));
  if (buffer) rte_pktmbuf_append(buffer.get(), size);
  return buffer;
}

std::span<std::byte> Port::reserve(const wire::Route& route, size_t size) {
  const size_t headers = wire::udp_headers_size(route.path.remote);
  const bool fits = headers + size <= device_.largest_frame;
  counters_.tx_too_large += !fits;
  reserved_ = fits ? allocate(headers + size) : nullptr;
  return reserved_ ? frame_of(*reserved_).last(size) : std::span<std::byte>();
}

void Port::commit(const wire::Route& route, Time now) {
  // Linux takes an IPv6 datagram without a checksum only where the socket has asked for it.
  const bool is_v4 = route.path.remote.is_v4();
  using enum wire::Checksums;
  const wire::Checksums checksums = device_.makes_checksums ? offloaded : is_v4 ? ip : both;
  wire::write_udp_headers(frame_of(*reserved_), route, udp_port_, checksums, device_.mac);
  if (device_.makes_checksums) {
    reserved_->l2_len = wire::ethernet_header_size;
    reserved_->l3_len = wire::ip_header_size(route.path.remote);
    reserved_->l4_len = wire::udp_header_size;
    reserved_->ol_flags |=
        RTE_MBUF_F_TX_UDP_CKSUM | (is_v4 ? RTE_MBUF_F_TX_IPV4 | RTE_MBUF_F_TX_IP_CKSUM : RTE_MBUF_F_TX_IPV6);
  }
  if (send_to(route.path, reserved_, now)) return;
  if (waiting_.size() < most_waiting) {
    waiting_.push_back({std::move(reserved_), route.path, now});
  } else {
    ++counters_.tx_dropped;
  }
}

bool Port::send_to(const wire::Path& path, Mbuf& buffer, Time now) {
  const auto mac = neighbours_.find(path, now);
  if (!mac) return false;
  std::ranges::copy(std::as_bytes(std::span(*mac)), frame_of(*buffer).begin());
  ++counters_.tx_packets;
  counters_.tx_bytes += buffer->data_len - wire::udp_headers_size(path.remote);
  send(std::move(buffer));
  return true;
}

void Port::send(Mbuf buffer) {
  outgoing_.push_back(std::move(buffer));
  if (outgoing_.size() == max_burst) flush();
}

void Port::flush() {
  if (outgoing_.empty()) return;
  const os::NoCancel no_cancel;  // Virtual devices make system calls.
  std::array<rte_mbuf*, max_burst> burst;
  std::ranges::transform(outgoing_, burst.begin(), &Mbuf::release);
  const uint16_t ready = rte_eth_tx_prepare(device_.port, 0, burst.data(), outgoing_.size());
  const uint16_t sent = rte_eth_tx_burst(device_.port, 0, burst.data(), ready);
  rte_pktmbuf_free_bulk(burst.data() + sent, outgoing_.size() - sent);
  ++counters_.tx_calls;
  counters_.tx_dropped += outgoing_.size() - sent;
  outgoing_.clear();
}

void Port::receive(std::vector<Batch>& batches, Time now) {
  const os::NoCancel no_cancel;
  received_.clear();
  std::array<rte_mbuf*, max_burst> burst;
  const uint16_t count = rte_eth_rx_burst(device_.port, 0, burst.data(), burst.size());
  for (rte_mbuf* buffer : std::span(burst).first(count)) received_.emplace_back(buffer);
  for (const Mbuf& buffer : received_) take(*buffer, batches, now);

  std::erase_if(waiting_, [&](Waiting& each) {
    if (send_to(each.path, each.buffer, now)) return true;
    const bool gives_up = now - each.since > longest_wait;
    counters_.tx_dropped += gives_up;
    return gives_up;
  });
  flush();
}

void Port::take(const rte_mbuf& buffer, std::vector<Batch>& batches, Time now) {
  const auto frame = frame_of(buffer);
  const auto packet = wire::read_ip_header(frame);
  if ((buffer.ol_flags & RTE_MBUF_F_RX_VLAN) != 0) return;
  if (!packet || wire::udp_port_of(*packet) != udp_port_) return neighbours_.take(frame, now);
  if (packet->header.destination_mac != device_.mac || !neighbours_.is_ours(packet->header.destination))
    return;

  auto datagram = wire::read_udp_header(*packet);
  if (!datagram || (buffer.ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK) == RTE_MBUF_F_RX_L4_CKSUM_BAD) {
    ++counters_.rx_bad_frames;
    return;
  }
  datagram->route.path.interface = interface();
  batches.push_back({datagram->route, datagram->packet, datagram->packet.size()});
}

}  // namespace metaroce::link::dpdk
