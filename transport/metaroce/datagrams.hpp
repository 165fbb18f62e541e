// UD messages. MetaRoCE has no datagrams, so each travels as a control packet of our own type.
#pragma once

#include <optional>

#include "transport/core/profile.hpp"
#include "transport/metaroce/packets.hpp"

namespace metaroce::protocol {

struct Datagram {
  uint32_t dest_qp = 0;
  uint32_t source_qp = 0;
  wire::Datagram header;
  wire::Bytes payload;
};

void send_datagram(const Datagram& datagram, const wire::Route& route, Time now, Output& output);

// None: it is another kind of packet, which has had its answer.
std::optional<Datagram> read_datagram(wire::Bytes bytes, const wire::Route& route, const Profile& profile,
                                      Counters& counters, Output& output);

}  // namespace metaroce::protocol
