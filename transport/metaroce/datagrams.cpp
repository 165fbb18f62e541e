#include "transport/metaroce/datagrams.hpp"

#include "transport/metaroce/strangers.hpp"

namespace metaroce::protocol {

void send_datagram(const Datagram& datagram, const wire::Route& route, Time now, Output& output) {
  send_packet(output, route, {wire::Opcode::control, 0, datagram.dest_qp, datagram.source_qp},
              wire::Control{.type = wire::ControlType::datagram,
                            .timestamp = timestamp(now),
                            .datagram = datagram.header,
                            .payload = datagram.payload});
}

std::optional<Datagram> read_datagram(wire::Bytes bytes, const wire::Route& route, const Profile& profile,
                                      Counters& counters, Output& output) {
  wire::Packet packet;
  if (!read_packet(bytes, packet, counters)) return std::nullopt;
  if (const auto* const control = std::get_if<wire::Control>(&packet.body);
      control != nullptr && control->has_datagram()) {
    return Datagram{packet.base.dest_qp, packet.base.source_qp, control->datagram, control->payload};
  }
  answer_stranger(packet, route, profile, counters, output);
  return std::nullopt;
}

}  // namespace metaroce::protocol
