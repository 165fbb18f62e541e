// RoCEv2's invariant CRC, which MRC keeps. It also covers those parts of the IP and UDP headers that no
// switch changes, so it stands between the port and the link, where it sees the route of each batch.
#pragma once

#include <array>

#include "transport/protection/protection.hpp"

namespace metaroce::protection {

class Icrc final : public Protection, public link::Transmitter, private core::Sealer {
 public:
  struct Options {
    uint16_t udp_port = 4791;
    bool counts_ids = true;                // IPv4's ID is a packet's place in its batch. Otherwise it is 0.
    std::array<uint8_t, 2> trimmed_dscps;  // Packets with these have lost their iCRC, and pass as they are.
  };

  Icrc(link::Transmitter& link, const Options& options) : link_(link), options_(options) {}

  Seal seal() override;
  // A UDP socket does not show IPv4's ID. So over IPv4 a packet passes if some ID would make it right.
  std::span<const wire::Bytes> open(const link::Batch& batch, core::Counters& counters) override;

  link::Buffer take(const link::Destination& to, size_t stride) override;
  void send(const link::Batch& batch) override { link_.send(batch); }
  void flush() override { link_.flush(); }
  void arrived(uint32_t ticket, uint32_t packets) override { link_.arrived(ticket, packets); }

 private:
  void seal(std::span<std::byte> packet) override;
  void fill_and_seal(std::span<std::byte> packet, std::span<std::byte> payload,
                     const std::byte* from) override;
  uint32_t crc_of_headers(wire::Bytes packet) const;
  bool is_from_other_id(uint32_t difference, size_t sealed_size);

  link::Transmitter& link_;
  const Options options_;
  std::array<wire::Bytes, max_packets> opened_;

  // The batch that is being filled. The route's entropy is the source port.
  wire::Route route_;
  const std::byte* start_ = nullptr;
  size_t stride_ = 1;

  // What takes a CRC back to the ID, in a packet of the latest size.
  size_t rewind_size_ = 0;
  uint32_t rewind_ = 0;
};

}  // namespace metaroce::protection
