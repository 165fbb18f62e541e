// Answers to packets for a QP that does not exist, or not yet (§5.2.3, §8.7.1).
#pragma once

#include "transport/core/profile.hpp"
#include "transport/metaroce/packets.hpp"

namespace metaroce::protocol {

void answer_stranger(const wire::Packet& packet, const wire::Route& route, const Profile& profile,
                     Counters& counters, Output& output);
void answer_strangers(const Arrival& arrival, const Profile& profile, Counters& counters, Output& output);

// A QP that exists gives these two as well.
void answer_echo(const wire::Base& base, wire::Control echo, wire::EchoError error, uint16_t active_ports,
                 const wire::Route& route, const Profile& profile, Output& output);
void send_hrnr(const wire::Base& base, const wire::Data& data, const wire::Route& route,
               const Profile& profile, Counters& counters, Output& output);

}  // namespace metaroce::protocol
