#include "transport/protection/plain.hpp"

#include "transport/protection/keying.hpp"
#include "transport/protection/mcrc.hpp"

namespace metaroce::protection {
namespace {

// A base header and an mCRC.
constexpr size_t least_sealed = 12 + mcrc_size;

std::span<std::byte> with_trailer(std::span<std::byte> packet) {
  return {packet.data(), packet.size() + mcrc_size};
}

}  // namespace

Seal Plain::seal() { return has_mcrc_ ? Seal{this, mcrc_size} : Seal{}; }

void Plain::seal(std::span<std::byte> packet) { protection::seal(with_trailer(packet)); }

void Plain::fill_and_seal(std::span<std::byte> packet, std::span<std::byte> payload, const std::byte* from) {
  protection::fill_and_seal(with_trailer(packet), payload, from);
}

std::span<const wire::Bytes> Plain::open(const link::Batch& batch, core::Counters& counters) {
  size_t count = 0;
  batch.for_each([&](wire::Bytes sealed) {
    if (!has_mcrc_) {
      opened_[count++] = sealed;
    } else if (sealed.size() < least_sealed) {
      ++counters.drop_truncated;
    } else if (is_intact(sealed)) {
      opened_[count++] = sealed.first(sealed.size() - mcrc_size);
      if (Keying::read(opened_[count - 1])) on_mismatch(batch.route.path.remote, Mismatch::peer_needs_key);
    } else {
      ++counters.drop_bad_mcrc;
    }
  });
  return std::span(opened_).first(count);
}

}  // namespace metaroce::protection
