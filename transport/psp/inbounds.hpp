// The associations that packets come in by. Each SPI names this slot where a QP number would, so the port's
// filter steers PSP as it does anything else.
#pragma once

#include <unordered_map>

#include "transport/psp/association.hpp"
#include "transport/psp/key_ring.hpp"

namespace metaroce::psp {

// What each end tells the other inside TLS: the SPI to send with, and its key.
using Offer = std::array<std::byte, 4 + sizeof(Key)>;

class Inbounds {
 public:
  // Longer than a sender keeps an association that it does not use.
  static constexpr core::Duration idle_limit = std::chrono::minutes(2);

  explicit Inbounds(const Options& options) : slot_(options.slot), key_log_(options.key_log) {}

  Offer add(const KeyRing::Name& key_name, core::Time now);
  // Null if there is none. `note_use` follows if the packet was sound.
  Inbound* find(uint32_t spi);
  void note_use() { found_->used_at = swept_at_; }
  void sweep(const KeyRing& ring, core::Time now);
  bool empty() const { return entries_.empty(); }

 private:
  struct Entry {
    Inbound association;
    KeyRing::Name key_name;
    core::Time used_at;
  };

  const unsigned slot_;
  const std::function<void(const std::string&)> key_log_;
  MasterKey master_{};
  uint32_t left_under_master_ = 0;
  uint16_t next_serial_ = 0;
  std::unordered_map<uint32_t, Entry> entries_;
  Entry* found_ = nullptr;
  core::Time swept_at_;
};

}  // namespace metaroce::psp
