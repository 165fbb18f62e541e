#include "transport/psp/key_ring.hpp"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "transport/os/error.hpp"
#include "transport/psp/hex.hpp"

namespace metaroce::psp {

KeyRing::KeyRing(const Options& options)
    : path_(std::filesystem::absolute(options.key_file)), log_(options.log) {
  for (const ClusterKey& key : read_key_file(options.key_file)) entries_.push_back({key});
}

void KeyRing::refresh(core::Time now) {
  if (now < next_read_) return;
  next_read_ = now + std::chrono::seconds(1);
  std::vector<Entry> entries;
  try {
    for (const ClusterKey& key : read_key_file(path_)) entries.push_back({key});
    complaint_.clear();
  } catch (const os::Error& error) {
    if (std::exchange(complaint_, error.what()) != error.what())
      log_(complaint_ + "; the keys stay as they were");
    return;
  }
  for (const Entry& old : entries_) {
    if (now >= old.until || std::ranges::count(entries, old.key, &Entry::key) != 0) continue;
    if (old.until == core::never) log_("the key " + to_hex(old.key.name) + " has left the key file");
    entries.push_back({old.key, std::min(old.until, now + grace)});
  }
  const std::lock_guard lock(mutex_);
  entries_ = std::move(entries);
}

ClusterKey KeyRing::for_attempt(unsigned refusals) const {
  const std::lock_guard lock(mutex_);
  return entries_[refusals % entries_.size()].key;
}

size_t KeyRing::size() const {
  const std::lock_guard lock(mutex_);
  return entries_.size();
}

std::optional<ClusterKey> KeyRing::find(std::string_view hex_name) const {
  const std::lock_guard lock(mutex_);
  const auto found =
      std::ranges::find(entries_, hex_name, [](const Entry& each) { return to_hex(each.key.name); });
  return found != entries_.end() ? std::optional(found->key) : std::nullopt;
}

KeyRing::Standing KeyRing::standing(const Name& name) const {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(entries_, name, [](const Entry& each) { return each.key.name; });
  return found == entries_.end()       ? Standing::gone
         : found->until == core::never ? Standing::current
                                       : Standing::retired;
}

}  // namespace metaroce::psp
