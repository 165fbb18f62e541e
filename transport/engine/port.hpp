// The way out for packets: through their protection, into the link's buffers.
#pragma once

#include <algorithm>
#include <vector>

#include "transport/link/batcher.hpp"
#include "transport/protection/protection.hpp"
#include "transport/wire/qp_number.hpp"

namespace metaroce::engine {

class Port final : public core::Output {
 public:
  // Shorter packets than `least_packet` are padded.
  Port(link::Transmitter& link, protection::Protection& protection, size_t least_packet = 0)
      : link_(link),
        batcher_(link),
        protection_(protection),
        least_packet_(least_packet),
        seal_(protection.seal()) {}

  core::Unsealed reserve(const wire::Route& route, uint32_t qp, size_t size, bool is_tracked) override {
    to_ = {route, wire::receiver_of(qp), is_tracked};
    size = std::max(size, least_packet_);
    room_ = batcher_.reserve(to_, size + seal_.overhead);
    return {(seal_.is_encrypted ? std::span<std::byte>(clear_) : room_).first(size), seal_.sealer};
  }
  core::Ticket commit() override {
    if (seal_.is_encrypted &&
        !protection_.encrypt(to_, std::span(clear_).first(room_.size() - seal_.overhead), room_))
      return 0;
    return batcher_.commit();
  }
  void arrived(core::Ticket ticket, uint32_t packets) override { link_.arrived(ticket, packets); }
  void flush() { batcher_.flush(); }

  protection::Protection& protection() const { return protection_; }
  void serve_protection(core::Time now, core::Counters& counters) {
    if (now >= protection_.deadline()) protection_.serve(now, batcher_, counters);
  }

 private:
  link::Transmitter& link_;
  link::Batcher batcher_;
  protection::Protection& protection_;
  const size_t least_packet_;
  const protection::Seal seal_;
  link::Destination to_;
  std::span<std::byte> room_;
  // An echo is answered at its own length, whatever that is.
  std::vector<std::byte> clear_ = std::vector<std::byte>(seal_.is_encrypted ? 65536 : 0);
};

}  // namespace metaroce::engine
