// RDMA netlink, by which libibverbs and `rdma` list devices: ours first, then the kernel's.
#pragma once

#include "kernel-abi/command.hpp"

namespace metaroce::kernel_abi {

// Sends the answers to the socket that asked.
void netlink_request(int socket, Bytes request);

}  // namespace metaroce::kernel_abi
