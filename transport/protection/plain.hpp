// Packets in the clear: with an mCRC, or with nothing where the frame's own CRC serves (§4.1).
#pragma once

#include <array>

#include "transport/protection/protection.hpp"

namespace metaroce::protection {

class Plain final : public Protection, private core::Sealer {
 public:
  explicit Plain(bool has_mcrc = true) : has_mcrc_(has_mcrc) {}

  Seal seal() override;
  std::span<const wire::Bytes> open(const link::Batch& batch, core::Counters& counters) override;

 private:
  void seal(std::span<std::byte> packet) override;
  void fill_and_seal(std::span<std::byte> packet, std::span<std::byte> payload,
                     const std::byte* from) override;

  const bool has_mcrc_;
  std::array<wire::Bytes, max_packets> opened_;
};

}  // namespace metaroce::protection
