#pragma once

#include "kernel-abi/command.hpp"

namespace metaroce::kernel_abi {

// Serves the one command that libibverbs never passes to a provider: creating a completion channel.
void uverbs_command(Bytes command);

}  // namespace metaroce::kernel_abi
