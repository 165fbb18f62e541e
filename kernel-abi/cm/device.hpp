// /dev/infiniband/rdma_cm: the channels of one process, and the thread that answers peers meanwhile.
#pragma once

#include "kernel-abi/command.hpp"

namespace metaroce::cm {

int open_channel(int flags);

// False: the command must wait for an event. The caller then sleeps by reading one byte from `fd`,
// calls `wake_up` however that ends, and tries again.
bool try_command(int fd, kernel_abi::Bytes command);
void wake_up(int fd);

}  // namespace metaroce::cm
