// The keys that handshakes may use: those of the file, and for a while those that it has lost. So hosts need
// not get a new file at the same moment.
#pragma once

#include <mutex>
#include <optional>

#include "transport/psp/key_file.hpp"
#include "transport/psp/options.hpp"

namespace metaroce::psp {

class KeyRing {
 public:
  using Name = decltype(ClusterKey::name);
  enum class Standing : uint8_t { current, retired, gone };

  static constexpr core::Duration grace = std::chrono::minutes(5);

  // Throws os::Error.
  explicit KeyRing(const Options& options);

  // Reads the file again, at most once a second. One that is broken changes nothing.
  void refresh(core::Time now);

  // The file's first key, and the others in turn for those who are refused.
  ClusterKey for_attempt(unsigned refusals) const;
  size_t size() const;
  std::optional<ClusterKey> find(std::string_view hex_name) const;
  Standing standing(const Name& name) const;

 private:
  struct Entry {
    ClusterKey key;
    core::Time until = core::never;
  };

  const std::string path_;
  const std::function<void(const std::string&)> log_;
  core::Time next_read_;
  std::string complaint_;
  mutable std::mutex mutex_;
  std::vector<Entry> entries_;
};

}  // namespace metaroce::psp
