// Packets between the slots of one port group go through shared memory, and all others over the link beneath.
//
// The first packets to a slot still take that link, beside the offer of a ring. The offer is a doorbell: a
// datagram that otherwise only wakes a reader who sleeps.
#pragma once

#include "transport/link/udp/udp_link.hpp"

namespace metaroce::link {

std::unique_ptr<Link> with_memory_link(std::unique_ptr<UdpLink> udp, const Slot& slot);

}  // namespace metaroce::link
