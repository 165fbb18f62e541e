#include "transport/link/udp/udp_receiver.hpp"

#include <linux/sock_diag.h>
#include <netinet/udp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <functional>

#include "transport/link/udp/steering.hpp"

namespace metaroce::link {
namespace {

// What one call reads should still be in the level-2 cache when it is placed.
constexpr size_t bytes_per_call = 192 << 10;

// Goes before a packet that is handed on. It repeats the opcode and the destination QP, for the filter.
// Where the port is served, the receiver's mailbox lies between the two.
struct Wrapper {
  // In place of the base header's version and flow.
  static constexpr std::array<uint8_t, 3> own_mark{'w', 0xff, 'r'};

  std::byte opcode;
  std::array<uint8_t, 3> mark = own_mark;
  uint32_t destination_qp;
  wire::Route route;  // With the interface that the packet came by.
};
static_assert(offsetof(Wrapper, destination_qp) == destination_qp_offset);
static_assert(std::has_unique_object_representations_v<Wrapper>);

constexpr wire::Address loopback{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 127, 0, 0, 1}};

template <typename Value>
Value read_as(const void* bytes) {
  Value value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

void set_traffic_class(wire::Route& route, int traffic_class) {
  route.dscp = traffic_class >> 2;
  route.ecn = static_cast<wire::Ecn>(traffic_class & 3);
}

void apply(const cmsghdr& control, Batch& batch, std::chrono::nanoseconds now) {
  const unsigned char* value = CMSG_DATA(&control);
  const auto is = [&](int level, int type) {
    return control.cmsg_level == level && control.cmsg_type == type;
  };
  if (is(IPPROTO_IPV6, IPV6_PKTINFO)) {
    const auto destination = read_as<in6_pktinfo>(value);
    batch.route.path.local = read_as<wire::Address>(&destination.ipi6_addr);
    batch.route.path.interface = destination.ipi6_ifindex;
  } else if (is(IPPROTO_IP, IP_TOS)) {
    set_traffic_class(batch.route, *value);
  } else if (is(SOL_SOCKET, SCM_TIMESTAMPNS)) {
    const auto [seconds, nanoseconds] = read_as<timespec>(value);
    batch.waited = now - std::chrono::seconds(seconds) - std::chrono::nanoseconds(nanoseconds);
  } else if (is(IPPROTO_UDP, UDP_GRO)) {
    batch.stride = read_as<int>(value);
  } else if (is(IPPROTO_IPV6, IPV6_TCLASS)) {
    set_traffic_class(batch.route, read_as<int>(value));
  } else if (is(IPPROTO_IPV6, ipv6_flow_info)) {
    batch.route.flow_label = ntohl(read_as<uint32_t>(value));
  } else if (is(IPPROTO_IP, IP_PKTINFO)) {
    const auto destination = read_as<in_pktinfo>(value);
    batch.route.path.local = wire::Address::from_v4(&destination.ipi_addr);
    batch.route.path.interface = destination.ipi_ifindex;
  }
}

}  // namespace

UdpReceiver::UdpReceiver(const Slot& slot, uint16_t port, const Ingress& ingress, Counters& counters)
    : slot_(slot),
      port_(port),
      mailbox_(slot.group != nullptr ? slot.group->mailbox_of(slot.index) : std::nullopt),
      ingress_(ingress),
      counters_(counters) {
  earlier_drops_ = overflow();
  for (size_t i = 0; i < max_batches; ++i) arm(i);
}

void UdpReceiver::arm(size_t index) {
  Buffer& buffer = buffers_[index];
  buffer.data = {buffer.bytes.data(), buffer.bytes.size()};
  messages_[index].msg_hdr = {.msg_name = &buffer.source,
                              .msg_namelen = sizeof buffer.source,
                              .msg_iov = &buffer.data,
                              .msg_iovlen = 1,
                              .msg_control = buffer.control.data(),
                              .msg_controllen = buffer.control.size()};
}

// It goes round libc, whose calls are cancellation points.
size_t UdpReceiver::read() {
  if (wanted_ > 1) {
    return std::max(0L,
                    syscall(SYS_recvmmsg, slot_.socket, messages_.data(), wanted_, MSG_DONTWAIT, nullptr));
  }
  const long size = syscall(SYS_recvmsg, slot_.socket, &messages_[0].msg_hdr, MSG_DONTWAIT);
  messages_[0].msg_len = size;
  return size < 0 ? 0 : 1;
}

std::span<const Batch> UdpReceiver::receive() {
  filled_ = read();
  calls_ = 0;
  const auto now =
      filled_ != 0 ? std::chrono::system_clock::now().time_since_epoch() : std::chrono::nanoseconds{};
  size_t count = 0;
  size_t largest = 1;
  for (size_t i = 0; i < filled_; ++i) {
    Batch& batch = batches_[count] = describe(i, now);
    arm(i);
    Buffer& buffer = buffers_[i];
    buffer.was_handed_on = unwrap(batch);
    if (batch.bytes.empty()) continue;
    const size_t size = batch.bytes.size();
    counters_.rx_packets += size == batch.stride ? 1 : batch.count();
    counters_.rx_bytes += size;
    largest = std::max(largest, size);
    wire::Path& path = batch.route.path;
    buffer.arrival = path.interface;
    if (!ingress_.admits(buffer.arrival)) {
      refuse(batch, buffer.was_handed_on);
      continue;
    }
    // A packet may well come by another interface than the one that has its address.
    if (const netdev::Interface* const owner = ingress_.snapshot().owner(path.local, path.interface))
      path.interface = owner->index;
    ++count;
  }
  // The first packet after a pause is the one that somebody waits for: do not look for a second.
  wanted_ = filled_ == 0 ? 1 : std::min(bytes_per_call / largest, max_batches);
  return {batches_.data(), count};
}

Batch UdpReceiver::describe(size_t index, std::chrono::nanoseconds now) {
  const Buffer& buffer = buffers_[index];
  msghdr& message = messages_[index].msg_hdr;
  const size_t size = messages_[index].msg_len;
  Batch batch{.bytes = {buffer.bytes.data(), size}, .stride = size};
  batch.route.path.remote = buffer.source.address();
  batch.route.entropy = buffer.source.port();
  for (cmsghdr* control = CMSG_FIRSTHDR(&message); control; control = CMSG_NXTHDR(&message, control)) {
    apply(*control, batch, now);
  }
  return batch;
}

bool UdpReceiver::unwrap(Batch& batch) {
  if (batch.route.path.interface != loopback_index || batch.route.path.remote != loopback) return false;
  const size_t size = sizeof(Wrapper) + (mailbox_ ? sizeof(Mailbox) : 0);
  if (batch.bytes.size() < size) return false;
  // Only a member of the group can send from our own port on the loopback address, or knows our mailbox.
  if (mailbox_ ? read_as<Mailbox>(&batch.bytes[sizeof(Wrapper)]) != *mailbox_ : batch.route.entropy != port_)
    return false;
  const auto wrapper = read_as<Wrapper>(batch.bytes.data());
  if (wrapper.mark != Wrapper::own_mark) return false;
  const auto packet = batch.bytes.subspan(size);
  if (packet.empty()) callers_[calls_++] = wrapper.route.entropy % max_slots;
  batch = {wrapper.route, packet, packet.size()};
  return true;
}

// Another member may have chosen the interface. It gets its own packets, and those that anyone may answer.
void UdpReceiver::refuse(const Batch& batch, bool was_handed_on) {
  for (size_t at = 0; at < batch.bytes.size(); at += batch.stride) {
    const auto packet = batch.at(at);
    std::optional<unsigned> taker;
    if (!was_handed_on && slot_.group != nullptr && packet.size() >= steered_bytes) {
      taker = slot_.group->owner_of(destination_of(packet));
      if (!taker && packet[0] == std::byte{control_opcode})
        taker = slot_.group->chooser_of(batch.route.path.interface);
    }
    if (taker && *taker != slot_.index) {
      pass(batch.route, packet, *taker << 16);
    } else {
      ++counters_.rx_unchosen;
    }
  }
}

void UdpReceiver::hand_on(const wire::Route& route, std::span<const std::byte> packet) {
  const auto filled = std::span(buffers_).first(filled_);
  const auto source = std::ranges::find_if(filled, [&](const Buffer& buffer) {
    return !std::less()(packet.data(), buffer.bytes.data()) &&
           std::less()(packet.data(), &buffer.bytes.back());
  });
  // The filter has had its say on a packet that was handed on. A second time could be for ever.
  if ((source != filled.end() && source->was_handed_on) || packet.size() < steered_bytes) {
    ++counters_.tx_dropped;
    return;
  }
  wire::Route as_it_came = route;
  if (source != filled.end()) as_it_came.path.interface = source->arrival;
  pass(as_it_came, packet, destination_of(packet));
}

bool UdpReceiver::ring_doorbell(unsigned slot) {
  return send_wrapped({.entropy = static_cast<uint16_t>(slot_.index)}, {}, slot << 16,
                      mailbox_for(slot << 16));
}

void UdpReceiver::pass(const wire::Route& route, std::span<const std::byte> packet, uint32_t qp) {
  ++(send_wrapped(route, packet, qp, mailbox_for(qp)) ? counters_.rx_handed_on : counters_.tx_dropped);
}

// An empty one if no process of this user has the QP.
std::optional<Mailbox> UdpReceiver::mailbox_for(uint32_t qp) const {
  if (!mailbox_) return std::nullopt;
  return slot_.group->mailbox_of(slot_.group->owner_of(qp).value_or(max_slots));
}

// To that mailbox, or else to the slot that `qp` is steered to.
bool UdpReceiver::send_wrapped(const wire::Route& route, std::span<const std::byte> packet, uint32_t qp,
                               std::optional<Mailbox> to) {
  if (to && to->port == 0) return false;
  Wrapper wrapper{
      .opcode = packet.empty() ? std::byte{} : packet[0], .destination_qp = htonl(qp), .route = route};
  std::array<iovec, 3> data{{{&wrapper, sizeof wrapper},
                             {to ? &*to : nullptr, to ? sizeof *to : 0},
                             {const_cast<std::byte*>(packet.data()), packet.size()}}};
  SocketAddress group = SocketAddress::of(loopback, to ? to->port : port_);
  const msghdr message{
      .msg_name = &group, .msg_namelen = group.size(), .msg_iov = data.data(), .msg_iovlen = data.size()};
  return syscall(SYS_sendmsg, slot_.socket, &message, MSG_DONTWAIT) >= 0;
}

uint32_t UdpReceiver::overflow() const {
  std::array<uint32_t, SK_MEMINFO_VARS> memory{};
  socklen_t size = sizeof memory;
  if (getsockopt(slot_.socket, SOL_SOCKET, SO_MEMINFO, memory.data(), &size) != 0) return 0;
  return memory[SK_MEMINFO_DROPS] - earlier_drops_;
}

}  // namespace metaroce::link
