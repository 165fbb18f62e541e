// The commands that librdmacm writes to /dev/infiniband/rdma_cm.
#pragma once

#include <functional>

#include "kernel-abi/cm/manager.hpp"
#include "kernel-abi/command.hpp"

namespace metaroce::cm {

// Gives the channel that one of the program's descriptors stands for.
using FindChannel = std::function<Channel&(int fd)>;

// False: the command asks for an event and there is none, so it has done nothing.
bool execute(Manager& manager, const FindChannel& find_channel, int fd, kernel_abi::Bytes command);

}  // namespace metaroce::cm
