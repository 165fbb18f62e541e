#include "transport/link/ethernet/ethernet_link.hpp"

#include <linux/filter.h>
#include <linux/if_packet.h>
#include <net/if_arp.h>
#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "transport/link/ethernet/packet_ring.hpp"
#include "transport/link/ingress.hpp"
#include "transport/link/udp/steering.hpp"
#include "transport/os/fd.hpp"
#include "transport/os/filter.hpp"
#include "transport/os/system.hpp"

namespace metaroce::link {
namespace {

constexpr size_t largest_frame = wire::header_size(wire::Framing::esun) + largest_packet;
constexpr size_t max_burst = 32;

// Every socket of the host is offered every frame. It takes those for its slot, and those that any slot may
// have to answer: a service's, and echoes.
bool attach_filter(int socket, uint32_t packet, unsigned slot) {
  constexpr uint32_t byte = BPF_LD | BPF_B | BPF_ABS, half = BPF_LD | BPF_H | BPF_ABS;
  constexpr uint32_t equals = BPF_JMP | BPF_JEQ | BPF_K, type_offset = 12, echo_type = 0;
  const uint32_t qp = packet + destination_qp_offset;
  const auto kernel_field = [](int field) { return static_cast<uint32_t>(SKF_AD_OFF + field); };
  auto program = std::to_array<sock_filter>({
      BPF_STMT(half, kernel_field(SKF_AD_PKTTYPE)),
      BPF_JUMP(equals, PACKET_HOST, 2, 0),
      BPF_STMT(half, kernel_field(SKF_AD_HATYPE)),
      BPF_JUMP(equals, ARPHRD_LOOPBACK, 0, 8),
      BPF_STMT(half, qp),
      BPF_JUMP(equals, slot, 5, 0),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, 0x8000, 4, 0),
      BPF_STMT(byte, packet),
      BPF_JUMP(equals, control_opcode, 0, 3),
      BPF_STMT(half, packet + type_offset),
      BPF_JUMP(equals, echo_type, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
      BPF_STMT(BPF_RET | BPF_K, 0),
  });
  return os::set_filter(socket, SOL_SOCKET, SO_ATTACH_FILTER, program);
}

// It receives nothing until it is bound.
os::Fd open_packet_socket() {
  os::Fd fd(socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0));
  if (!fd && errno == EPERM) {
    throw os::Error(EPERM,
                    "a link without IP needs the capability CAP_NET_RAW; grant it, or set `link` to udp");
  }
  if (!fd) throw os::system_error("open a packet socket");
  os::set_option(fd.get(), SOL_SOCKET, SO_SNDBUF, 4 << 20);
  return fd;
}

class EthernetLink final : public Link {
 public:
  EthernetLink(wire::Framing framing, unsigned slot)
      : framing_(framing), header_size_(wire::header_size(framing)), ring_(socket_.get(), largest_frame) {
    const sockaddr_ll everywhere{.sll_family = AF_PACKET, .sll_protocol = htons(wire::ether_type(framing))};
    if (!attach_filter(socket_.get(), header_size_, slot) ||
        bind(socket_.get(), reinterpret_cast<const sockaddr*>(&everywhere), sizeof everywhere) != 0) {
      throw os::system_error("bind a packet socket");
    }
  }

  Buffer take(const Destination& /*to*/, size_t stride) override {
    if (used_ + stride > staging_.size() || frames_ == max_burst) flush();
    return {std::span(staging_).subspan(used_,
                                        std::min(staging_.size() - used_, stride * (max_burst - frames_)))};
  }

  void send(const Batch& batch) override;
  void flush() override;

  std::span<const Batch> receive() override;
  int descriptor() const override { return socket_.get(); }
  // The owner has a copy of its own.
  void hand_on(const wire::Route& /*route*/, std::span<const std::byte> /*packet*/) override {}

  wire::Framing framing() const override { return framing_; }
  void set_snapshot(const std::shared_ptr<const netdev::Snapshot>& snapshot) override;
  std::shared_ptr<void> add_plane(const wire::Address& local) override { return ingress_.add_plane(local); }
  Counters counters() const override;

 private:
  // The interface that has `gid`, or 0.
  int owner(const wire::Address& gid) const {
    const auto found = std::ranges::find(owners_, gid, &Owner::first);
    return found != owners_.end() ? found->second : 0;
  }

  using Owner = std::pair<wire::Address, int>;

  const wire::Framing framing_;
  const size_t header_size_;
  const os::Fd socket_ = open_packet_socket();
  PacketRing ring_;
  Ingress ingress_;
  std::vector<Owner> owners_;
  int loopback_ = 0;
  mutable Counters counters_;
  std::array<Batch, max_burst> batches_;

  size_t used_ = 0;
  size_t frames_ = 0;
  std::array<sockaddr_ll, max_burst> exits_;
  std::array<std::array<std::byte, wire::header_size(wire::Framing::esun)>, max_burst> headers_;
  std::array<std::array<iovec, 2>, max_burst> data_;
  std::array<mmsghdr, max_burst> messages_;
  alignas(64) std::array<std::byte, 128 << 10> staging_;
};

void EthernetLink::send(const Batch& batch) {
  std::byte* const header = headers_[frames_].data();
  if (!wire::write_frame_header(framing_, batch.route, header)) {
    counters_.tx_dropped += batch.count();
    return;
  }
  // No switch sends a frame back the way it came.
  const wire::Path& path = batch.route.path;
  sockaddr_ll& exit = exits_[frames_];
  exit = {AF_PACKET, htons(wire::ether_type(framing_)), owner(path.remote) != 0 ? loopback_ : path.interface};
  batch.for_each([&](wire::Bytes packet) {
    data_[frames_] = {{{header, header_size_}, {const_cast<std::byte*>(packet.data()), packet.size()}}};
    messages_[frames_] = {{&exit, sizeof exit, data_[frames_].data(), data_[frames_].size()}};
    ++frames_;
  });
  used_ += batch.bytes.size();
}

// A ring for sending measures no faster. The call goes round libc, where it is a cancellation point.
void EthernetLink::flush() {
  for (size_t at = 0; at < frames_;) {
    ++counters_.tx_calls;
    const long sent = syscall(SYS_sendmmsg, socket_.get(), &messages_[at], frames_ - at, MSG_DONTWAIT);
    for (long i = 0; i < sent; ++i) {
      ++counters_.tx_packets;
      counters_.tx_bytes += data_[at++][1].iov_len;
    }
    if (sent > 0) continue;
    ++counters_.tx_dropped;
    counters_.tx_too_large += errno == EMSGSIZE;
    ++at;
  }
  frames_ = 0;
  used_ = 0;
}

std::span<const Batch> EthernetLink::receive() {
  ring_.release();
  size_t count = 0;
  PacketRing::Frame frame;
  for (size_t left = max_burst; left != 0 && ring_.next(frame); --left) {
    auto unframed = wire::unframe(framing_, frame.bytes);
    if (!unframed) {
      ++counters_.rx_bad_frames;
      continue;
    }
    auto& [route, packet] = *unframed;
    route.path.interface = frame.interface == loopback_ ? owner(route.path.local) : frame.interface;
    if (ingress_.admits(route.path.interface)) {
      batches_[count++] = {route, packet, packet.size()};
    } else {
      ++counters_.rx_unchosen;
    }
    ++counters_.rx_packets;
    counters_.rx_bytes += packet.size();
  }
  return {batches_.data(), count};
}

void EthernetLink::set_snapshot(const std::shared_ptr<const netdev::Snapshot>& snapshot) {
  ingress_.set_snapshot(snapshot);
  owners_.clear();
  for (const netdev::Interface& each : snapshot->interfaces) {
    if (each.loopback) loopback_ = each.index;
    if (each.up && !each.addresses.empty()) owners_.emplace_back(each.addresses.front(), each.index);
  }
}

Counters EthernetLink::counters() const {
  // Reading them clears the kernel's.
  tpacket_stats since{};
  socklen_t size = sizeof since;
  getsockopt(socket_.get(), SOL_PACKET, PACKET_STATISTICS, &since, &size);
  counters_.rx_overflow += since.tp_drops;
  return counters_;
}

}  // namespace

std::unique_ptr<Link> make_ethernet_link(wire::Framing framing, unsigned slot) {
  return std::make_unique<EthernetLink>(framing, slot);
}

}  // namespace metaroce::link
