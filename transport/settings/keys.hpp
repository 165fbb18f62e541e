// Every setting: its name, its place and its range.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "transport/settings/values.hpp"

namespace metaroce::settings {

template <typename Target>
struct Key {
  std::string name;
  std::string allowed;
  std::function<bool(Target&, const Written&)> set;  // False, and no change, if it is not allowed.
  std::function<Value(const Target&)> get;
};

// Those that hold for the whole process, those that a profile may give, and a profile's own.
const std::vector<Key<Settings>>& process_keys();
const std::vector<Key<core::Profile>>& profile_keys();
const Key<NamedProfile>& prefixes_key();

}  // namespace metaroce::settings
