#include "transport/link/ethernet/packet_ring.hpp"

#include <linux/if_packet.h>
#include <sys/mman.h>

#include <atomic>

#include "transport/os/system.hpp"

namespace metaroce::link {
namespace {

constexpr unsigned block_size = 128 << 10, blocks = 64;
constexpr size_t ring_size = size_t{block_size} * blocks;
// For the kernel's own header, and the address that follows it.
constexpr size_t preamble = 128;

tpacket2_hdr& header_at(std::byte* place) { return *reinterpret_cast<tpacket2_hdr*>(place); }

}  // namespace

// Version 3 of the ring packs frames more tightly, but keeps them back for up to a millisecond.
PacketRing::PacketRing(int socket, size_t largest)
    : place_size_((preamble + largest + 63) / 64 * 64), places_in_block_(block_size / place_size_) {
  const tpacket_req shape{block_size, blocks, static_cast<unsigned>(place_size_),
                          static_cast<unsigned>(places_in_block_ * blocks)};
  if (!os::set_option(socket, SOL_PACKET, PACKET_VERSION, TPACKET_V2) ||
      setsockopt(socket, SOL_PACKET, PACKET_RX_RING, &shape, sizeof shape) != 0) {
    throw os::system_error("make a packet ring");
  }
  void* const mapped = mmap(nullptr, ring_size, PROT_READ | PROT_WRITE, MAP_SHARED, socket, 0);
  if (mapped == MAP_FAILED) throw os::system_error("map a packet ring");
  // A child's copy would keep the socket open.
  madvise(mapped, ring_size, MADV_DONTFORK);
  memory_ = static_cast<std::byte*>(mapped);
}

PacketRing::~PacketRing() { munmap(memory_, ring_size); }

std::byte* PacketRing::place(size_t count) const {
  return memory_ + count / places_in_block_ % blocks * block_size + count % places_in_block_ * place_size_;
}

bool PacketRing::next(Frame& frame) {
  std::byte* const at = place(taken_);
  tpacket2_hdr& header = header_at(at);
  if ((std::atomic_ref(header.tp_status).load(std::memory_order_acquire) & TP_STATUS_USER) == 0) return false;
  const auto* const source = reinterpret_cast<const sockaddr_ll*>(at + TPACKET_ALIGN(sizeof header));
  frame = {{at + header.tp_mac, header.tp_snaplen == header.tp_len ? header.tp_len : 0}, source->sll_ifindex};
  ++taken_;
  return true;
}

void PacketRing::release() {
  for (; released_ != taken_; ++released_) {
    std::atomic_ref(header_at(place(released_)).tp_status).store(TP_STATUS_KERNEL, std::memory_order_release);
  }
}

}  // namespace metaroce::link
