// How MetaRoCE's packets come in and go out.
#pragma once

#include <algorithm>

#include "transport/core/counters.hpp"
#include "transport/core/transport.hpp"
#include "transport/metaroce/wire/codec.hpp"

namespace metaroce::protocol {

using namespace core;

constexpr Format format{.udp_port = 2766, .qp_offset = 4, .max_headers = wire::max_headers};

// False: the bytes are no packet, and have been counted.
inline bool read_packet(wire::Bytes bytes, wire::Packet& packet, Counters& counters) {
  const wire::Drop drop = wire::parse(bytes, packet);
  if (drop == wire::Drop::none) return true;
  ++(drop == wire::Drop::truncated        ? counters.drop_truncated
     : drop == wire::Drop::foreign_opcode ? counters.drop_foreign_opcode
                                          : counters.drop_bad_version);
  return false;
}

// Sends an ack, an RNR-Cancel or a control packet.
template <class Body>
void send_packet(Output& output, const wire::Route& route, const wire::Base& base, const Body& body,
                 size_t least_size = 0) {
  const Unsealed room =
      output.reserve(route, base.dest_qp, std::max(wire::packet_size(body), least_size), false);
  wire::write(room.packet, base, body);
  room.seal();
  output.commit();
}

}  // namespace metaroce::protocol
