#pragma once

#include <optional>

#include "transport/wire/address.hpp"

namespace metaroce::link::dpdk {

// By the kernel's routes through `interface`: a router, or the destination itself. None: there is no route.
std::optional<wire::Address> next_hop(const wire::Address& destination, int interface);

}  // namespace metaroce::link::dpdk
