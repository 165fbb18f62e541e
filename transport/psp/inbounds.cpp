#include "transport/psp/inbounds.hpp"

#include <gnutls/gnutls.h>

#include <algorithm>

#include "transport/psp/hex.hpp"
#include "transport/wire/big_endian.hpp"

namespace metaroce::psp {
namespace {

constexpr size_t most_entries = 16384;
// Far fewer than there are serial numbers, so that no SPI comes round under one master key.
constexpr uint32_t spis_under_master = 1024;

}  // namespace

Offer Inbounds::add(const KeyRing::Name& key_name, core::Time now) {
  found_ = nullptr;
  if (entries_.size() == most_entries)
    entries_.erase(
        std::ranges::min_element(entries_, {}, [](const auto& each) { return each.second.used_at; }));
  if (entries_.empty()) swept_at_ = now;
  if (left_under_master_ == 0) {
    draw_random(master_);
    draw_random(std::as_writable_bytes(std::span(&next_serial_, 1)));
    left_under_master_ = spis_under_master;
  }
  --left_under_master_;
  uint32_t spi = 0;
  while (spi == 0 || entries_.contains(spi)) spi = slot_ << 16 | next_serial_++;
  const Key key = derive_key(master_, spi);
  entries_.emplace(spi, Entry{{spi, key}, key_name, now});
  Offer offer{};
  wire::store(offer, 0, spi);
  std::ranges::copy(key, &offer[sizeof spi]);
  if (key_log_) key_log_(to_hex(std::span(offer).first(sizeof spi)) + " " + to_hex(key) + "\n");
  return offer;
}

Inbound* Inbounds::find(uint32_t spi) {
  if (found_ == nullptr || found_->association.spi() != spi) {
    const auto found = entries_.find(spi);
    found_ = found != entries_.end() ? &found->second : nullptr;
  }
  return found_ != nullptr ? &found_->association : nullptr;
}

void Inbounds::sweep(const KeyRing& ring, core::Time now) {
  found_ = nullptr;
  swept_at_ = now;
  std::erase_if(entries_, [&](const auto& each) {
    return now - each.second.used_at > idle_limit ||
           ring.standing(each.second.key_name) == KeyRing::Standing::gone;
  });
  // Whoever reads this memory later must not find the keys of sessions that are over.
  gnutls_memset(master_.data(), 0, master_.size());
  left_under_master_ = 0;
}

}  // namespace metaroce::psp
