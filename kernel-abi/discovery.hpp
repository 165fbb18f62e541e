#pragma once

#include "kernel-abi/devices.hpp"

namespace metaroce::kernel_abi {

// The devices of the caller's network namespace, as they are now. It keeps no descriptor, since the
// caller may be any program, such as a shell.
std::vector<Device> current_devices();

}  // namespace metaroce::kernel_abi
