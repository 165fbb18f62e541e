// The way out for packets: through their protection, into the link's buffers.
#pragma once

#include "transport/link/batcher.hpp"
#include "transport/protection/protection.hpp"
#include "transport/wire/qp_number.hpp"

namespace metaroce::engine {

class Port final : public core::Output {
 public:
  // Shorter packets than `least_packet` are padded.
  Port(link::Transmitter& link, protection::Protection& protection, size_t least_packet = 0)
      : link_(link), batcher_(link), protection_(protection), least_packet_(least_packet) {}

  core::Unsealed reserve(const wire::Route& route, uint32_t qp, size_t size, bool is_tracked) override {
    const link::Destination to{route, wire::receiver_of(qp), is_tracked};
    if (!batcher_.continues(to)) seal_ = protection_.seal_for(to);
    size = std::max(size, least_packet_);
    const auto room = batcher_.reserve(to, size + seal_.overhead.total());
    return {room.subspan(seal_.overhead.header, size), seal_.sealer};
  }
  core::Ticket commit() override { return batcher_.commit(); }
  void arrived(core::Ticket ticket, uint32_t packets) override { link_.arrived(ticket, packets); }
  void flush() { batcher_.flush(); }

  protection::Protection& protection() const { return protection_; }

 private:
  link::Transmitter& link_;
  link::Batcher batcher_;
  protection::Protection& protection_;
  const size_t least_packet_;
  protection::Seal seal_;
};

}  // namespace metaroce::engine
