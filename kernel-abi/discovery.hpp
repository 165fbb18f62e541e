#pragma once

#include "kernel-abi/devices.hpp"
#include "transport/settings/settings.hpp"

namespace metaroce::kernel_abi {

// The devices of the caller's network namespace, as they are now. It keeps no descriptor, since the
// caller may be any program, such as a shell.
std::vector<Device> current_devices();

// The defaults, if the user's cannot be read.
settings::Settings settings_or_defaults();

}  // namespace metaroce::kernel_abi
