#pragma once

#include <array>
#include <cstddef>

#include "transport/wire/address.hpp"

namespace metaroce::nic {

// What stands before a datagram in its receive buffer. As on RoCE, it is the packet's IPv6 header, or
// 20 bytes of nothing and then its IPv4 header.
using Grh = std::array<std::byte, 40>;

Grh make_grh(const wire::Route& received, size_t packet_size);

}  // namespace metaroce::nic
