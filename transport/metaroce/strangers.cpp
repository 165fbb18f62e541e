#include "transport/metaroce/strangers.hpp"

#include "transport/metaroce/handshake.hpp"
#include "transport/metaroce/receiver.hpp"
#include "transport/wire/qp_number.hpp"

namespace metaroce::protocol {

using wire::AckStatus;
using wire::Opcode;

void answer_echo(const wire::Base& base, wire::Control echo, wire::EchoError error, uint16_t active_ports,
                 const wire::Route& route, const Profile& profile, Output& output) {
  echo.type = wire::ControlType::echo_reply;
  echo.echo = {echo.echo.tag, error, static_cast<uint16_t>(profile.rx_flows), active_ports};
  send_packet(output, reply_route(route, profile), base.reply(Opcode::control), echo);
}

void send_hrnr(const wire::Base& base, const wire::Data& data, const wire::Route& route,
               const Profile& profile, Counters& counters, Output& output) {
  ++counters.hrnr_sent;
  send_packet(output, reply_route(route, profile), base.reply(Opcode::ack),
              nak_for(data.meth, AckStatus::hrnr, profile));
}

void answer_stranger(const wire::Packet& packet, const wire::Route& route, const Profile& profile,
                     Counters& counters, Output& output) {
  const auto* const control = std::get_if<wire::Control>(&packet.body);
  if (control != nullptr && control->type == wire::ControlType::echo) {
    if (const auto hello = wire::hello_in(*control)) {
      return refuse_hello(packet.base, *hello, reply_route(route, profile), output);
    }
    return answer_echo(packet.base, *control, wire::EchoError::unknown_qp, 0, route, profile, output);
  }
  ++counters.drop_unknown_qp;
  if (const auto* const data = std::get_if<wire::Data>(&packet.body)) {
    send_hrnr(packet.base, *data, route, profile, counters, output);
  }
}

void answer_strangers(const Arrival& arrival, const Profile& profile, Counters& counters, Output& output) {
  for (const wire::Bytes bytes : arrival.packets) {
    wire::Packet packet;
    if (!read_packet(bytes, packet, counters)) continue;
    auto* const control = std::get_if<wire::Control>(&packet.body);
    if (control != nullptr && control->type == wire::ControlType::datagram &&
        (wire::is_service(packet.base.dest_qp) || control->datagram.qkey == wire::returnable_qkey)) {
      control->type = wire::ControlType::datagram_returned;
      send_packet(output, reply_route(arrival.route, profile), packet.base.reply(Opcode::control), *control);
    } else {
      answer_stranger(packet, arrival.route, profile, counters, output);
    }
  }
}

}  // namespace metaroce::protocol
