// MetaRoCE without IP (§4.1), over a packet socket.
#pragma once

#include <memory>

#include "transport/link/link.hpp"

namespace metaroce::link {

// A link that receives the frames for `slot`, from every interface. Throws Error.
std::unique_ptr<Link> make_ethernet_link(wire::Framing framing, unsigned slot);

}  // namespace metaroce::link
