// Between headers and bytes. The iCRC is the protection's business.
#pragma once

#include "transport/core/counters.hpp"
#include "transport/core/transport.hpp"
#include "transport/mrc/headers.hpp"

namespace metaroce::mrc {

// The byte before the QP number is one that switches may change.
constexpr core::Format format{.udp_port = 4791, .qp_offset = 4, .max_headers = 40, .qp_mask = 0xFFFFFF};

// False: the bytes are no packet, and have been counted.
bool parse(wire::Bytes bytes, Packet& packet, core::Counters& counters);
// The same for what a switch has left of a Write: the BTH, and perhaps the timestamp.
bool parse_trimmed(wire::Bytes bytes, Packet& packet, core::Counters& counters);

// With the padding.
size_t write_size(Opcode opcode, size_t payload_size);
// Leaves out the payload and any timestamp, and returns the place of the payload.
std::span<std::byte> write_headers(std::span<std::byte> packet, const Bth& bth, const Write& write,
                                   size_t payload_size);

// Each sets the opcode itself.
void send(core::Output& output, const wire::Route& route, Bth bth, const Ack& ack);
void send(core::Output& output, const wire::Route& route, Bth bth, const Sack& sack);
void send(core::Output& output, const wire::Route& route, Bth bth, const Nack& nack);
void send(core::Output& output, const wire::Route& route, Bth bth, const Probe& probe);
void send(core::Output& output, const wire::Route& route, Bth bth, const EndpointResponse& response);

}  // namespace metaroce::mrc
