#include "transport/link/udp/udp_sender.hpp"

#include <netinet/udp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#else
#define VALGRIND_MAKE_MEM_DEFINED(address, size)
#endif

namespace metaroce::link {
namespace {

constexpr size_t max_batch_packets = 64;
// With its UDP, IPv6, VLAN and Ethernet headers a batch must stay under 64 KiB, or it is cut up early.
constexpr size_t max_batch_bytes = 65535 - 8 - 40 - 4 - 14;

// For less, a copy is cheaper than a second system call.
constexpr size_t least_to_lend = 16 << 10;

// Writes one control message, and returns the room that it takes.
template <typename Value>
size_t put_control(std::byte* at, int level, int type, const Value& value) {
  const cmsghdr header{.cmsg_len = CMSG_LEN(sizeof value), .cmsg_level = level, .cmsg_type = type};
  std::memcpy(at, &header, sizeof header);
  std::memcpy(at + CMSG_LEN(0), &value, sizeof value);
  return CMSG_SPACE(sizeof value);
}

iovec iovec_of(wire::Bytes bytes) { return {const_cast<std::byte*>(bytes.data()), bytes.size()}; }

}  // namespace

UdpSender::UdpSender(uint16_t port, SourcePorts sources, const Ingress& ingress, Counters& counters)
    : port_(port), sources_(std::move(sources)), ingress_(ingress), counters_(counters) {
  if (sources_.headers() == Headers::no_checksums) refuses_batches_.set();
}

Buffer UdpSender::take(const Destination& to, size_t stride) {
  aim(to.route);
  const size_t size = std::max(stride, std::min(max_batch_packets * stride, max_batch_bytes));
  is_choosing_ = to.is_tracked && size >= least_to_lend;
  if (is_choosing_ && choice_.is_timed()) taken_at_ = std::chrono::steady_clock::now();
  Buffer buffer = is_choosing_ && choice_.lends() ? pages_.take(to) : Buffer{};
  if (buffer.bytes.empty()) buffer.bytes = staging_;
  return {buffer.bytes.first(size), buffer.ticket};
}

void UdpSender::send(const Batch& batch) {
  // A program may send the padding of its structures, which no NIC would object to.
  VALGRIND_MAKE_MEM_DEFINED(batch.bytes.data(), batch.bytes.size());
  aim(batch.route);
  const size_t packets = batch.count();
  const int socket = sources_.socket_for(route_.entropy, bound_to_);
  const bool may_connect = sources_.headers() == Headers::any ||
                           (sources_.headers() == Headers::known_ids && !route_.path.remote.is_v4());
  SourcePort* const source = exit_ == 0 && may_connect ? sources_.own(route_.entropy) : nullptr;
  size_t sent = 0;
  if (source != nullptr && source->use_for(route_, port_)) {
    if (send_connected(*source, batch)) sent = packets;
  } else {
    sent = send_batch(socket, batch);
  }
  // A connected socket also fails for the ICMP errors of earlier datagrams.
  if (sent == 0 && source != nullptr && source->is_connected()) {
    source->disconnect();
    sent = send_batch(socket, batch);
  }
  counters_.tx_packets += sent;
  counters_.tx_bytes += std::min(sent * batch.stride, batch.bytes.size());
  counters_.tx_dropped += packets - sent;
  if (sent == 0 && errno == EMSGSIZE) counters_.tx_too_large += packets;
  if (is_choosing_ && batch.bytes.size() >= least_to_lend) {
    const auto cost = choice_.is_timed() ? (std::chrono::steady_clock::now() - taken_at_).count() : 0;
    choice_.count(static_cast<float>(cost) / static_cast<float>(batch.bytes.size()));
  }
}

uint16_t UdpSender::source_port(const wire::Route& route) {
  aim(route);
  const int socket = sources_.socket_for(route.entropy, bound_to_);
  const SourcePort* const own = bound_to_ == 0 ? sources_.own(route.entropy) : nullptr;
  return own != nullptr ? own->number() : bound_port(socket);
}

void UdpSender::forget_routes() {
  exits_.fill({});
  control_size_ = 0;
  sources_.keep_only(ingress_.snapshot());
}

int UdpSender::exit_for(const wire::Path& path) {
  size_t hash = path.interface;
  for (const uint8_t byte : path.remote.bytes) hash = hash * 31 + byte;
  Exit& known = exits_[hash % exits_.size()];
  if (known.path != path) known = {path, ingress_.snapshot().forced_exit(path)};
  return known.interface;
}

void UdpSender::aim(const wire::Route& route) {
  route_.entropy = route.entropy;
  if (route == route_ && control_size_ != 0) return;
  route_ = route;
  const wire::Path& path = route.path;
  destination_ = SocketAddress::of(path.remote, port_, path.interface);
  const int exit = exit_ = exit_for(path);
  // Given a source address, IPv6 takes the interface in a control message as no more than a wish.
  bound_to_ = path.remote.is_v4() || path.remote.is_link_local_v6() ? 0 : exit;
  const int traffic_class = traffic_class_of(route);
  std::byte* at = control_.data();
  if (path.remote.is_v4()) {
    in_pktinfo source{.ipi_ifindex = exit};
    std::memcpy(&source.ipi_spec_dst, &path.local.bytes[12], sizeof(in_addr));
    at += put_control(at, IPPROTO_IP, IP_PKTINFO, source);
    at += put_control(at, IPPROTO_IP, IP_TOS, traffic_class);
  } else {
    in6_pktinfo source{.ipi6_ifindex = static_cast<unsigned>(exit)};
    std::memcpy(&source.ipi6_addr, path.local.bytes.data(), sizeof(in6_addr));
    at += put_control(at, IPPROTO_IPV6, IPV6_PKTINFO, source);
    at += put_control(at, IPPROTO_IPV6, IPV6_TCLASS, traffic_class);
  }
  control_size_ = at - control_.data();
}

msghdr UdpSender::message_for(iovec& data, size_t segment_size) {
  msghdr message{.msg_name = &destination_,
                 .msg_namelen = destination_.size(),
                 .msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control_.data(),
                 .msg_controllen = control_size_};
  message.msg_controllen +=
      put_control(&control_[control_size_], IPPROTO_UDP, UDP_SEGMENT, static_cast<uint16_t>(segment_size));
  return message;
}

bool UdpSender::may_lend(const Batch& batch) const {
  return batch.bytes.size() >= least_to_lend && pages_.holds(batch.bytes);
}

bool UdpSender::splice(int socket, const Batch& batch) {
  if (!pages_.splice(socket, batch)) return false;
  counters_.tx_lent += batch.count();
  return true;
}

// The rest go round libc, whose calls are cancellation points.
bool UdpSender::send_connected(SourcePort& source, const Batch& batch) {
  ++counters_.tx_calls;
  if (may_lend(batch) && source.set_segment_size(batch.stride)) {
    if (pages_.can_splice()) return splice(source.get(), batch);
    if (source.send_without_copy(batch.bytes)) {
      pages_.note_lent(batch);
      counters_.tx_lent += batch.count();
      return true;
    }
  }
  const bool is_single = batch.bytes.size() == batch.stride;
  const bool fits = is_single ? source.segment_size() == 0 || batch.stride <= source.segment_size()
                              : batch.stride == source.segment_size();
  return (fits || source.set_segment_size(batch.stride)) &&
         syscall(SYS_sendto, source.get(), batch.bytes.data(), batch.bytes.size(), MSG_DONTWAIT, nullptr,
                 0) >= 0;
}

// Both return how many packets the kernel took.
size_t UdpSender::send_batch(int socket, const Batch& batch) {
  const size_t packets = batch.count();
  auto refused = refuses_batches_[route_.path.interface % refuses_batches_.size()];
  if (packets > 1 && refused) return send_singly(socket, batch);
  iovec data = iovec_of(batch.bytes);
  const msghdr message = message_for(data, packets > 1 ? batch.stride : 0);
  ++counters_.tx_calls;
  if (may_lend(batch) && pages_.can_splice()) {
    // An empty start gives the datagram its address.
    data.iov_len = 0;
    const bool has_begun = syscall(SYS_sendmsg, socket, &message, MSG_DONTWAIT | MSG_MORE) == 0;
    if (has_begun && splice(socket, batch)) return packets;
    data.iov_len = batch.bytes.size();
  }
  if (syscall(SYS_sendmsg, socket, &message, MSG_DONTWAIT) >= 0) return packets;
  // Kernels refuse to segment for IPsec, and older ones for a device that cannot checksum.
  if (packets == 1 || (errno != EIO && errno != EINVAL)) return 0;
  const size_t sent = send_singly(socket, batch);
  refused = sent == packets;
  return sent;
}

size_t UdpSender::send_singly(int socket, const Batch& batch) {
  const size_t packets = batch.count();
  std::array<iovec, max_batch_packets> data;
  std::array<mmsghdr, max_batch_packets> messages;
  for (size_t i = 0; i < packets; ++i) {
    data[i] = iovec_of(batch.at(i * batch.stride));
    messages[i] = {message_for(data[i], 0)};
  }
  ++counters_.tx_calls;
  return std::max(0L, syscall(SYS_sendmmsg, socket, messages.data(), packets, MSG_DONTWAIT));
}

}  // namespace metaroce::link
