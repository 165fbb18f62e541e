// The back end of a device, which the device's file `backend` in sysfs names.
#pragma once

#include "shim/loader.hpp"

namespace metaroce::provider {

// Both throw os::Error.
shim::Binding binding_of(const ibv_device& device);
// An optional entry may be null.
metaroce_shim_ops ops_of(const shim::Binding& binding);

// Calls an optional entry.
template <typename Entry, typename... Arguments>
int if_offered(Entry entry, Arguments... arguments) {
  return entry ? entry(arguments...) : EOPNOTSUPP;
}

}  // namespace metaroce::provider
