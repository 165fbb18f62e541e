#include "transport/mrc/codec.hpp"

#include <algorithm>

#include "transport/wire/big_endian.hpp"

namespace metaroce::mrc {
namespace {

using wire::Bytes;
using wire::load;
using wire::store;

constexpr size_t bth_size = 12, meth_size = 4, tseth_size = 4, reth_size = 16, immediate_size = 4;
constexpr uint32_t low_24 = 0xFFFFFF;
constexpr uint8_t solicited_bit = 0x80;                                         // Of the BTH's byte 1,
constexpr uint8_t ack_request_bit = 0x80, resent_bit = 0x20, tseth_bit = 0x10;  // and of its byte 8.

// What follows the BTH, in any packet but a Write.
constexpr size_t body_size(Opcode opcode) {
  switch (opcode) {
    case Opcode::ack:
      return 4;
    case Opcode::sack:
    case Opcode::endpoint_response:
      return 36;
    case Opcode::nack:
      return 20;
    case Opcode::probe:
    case Opcode::endpoint_request:
      return 16;
    default:
      return 0;
  }
}

bool drop(uint64_t& counter) {
  ++counter;
  return false;
}

bool read_bth(Bytes bytes, Bth& bth, core::Counters& counters) {
  if (bytes.size() < bth_size) return drop(counters.drop_truncated);
  const auto opcode = load<uint8_t>(bytes, 0);
  const auto flags = load<uint8_t>(bytes, 1);
  const auto requests = load<uint8_t>(bytes, 8);
  if (opcode >> 5 != 0b110) return drop(counters.drop_foreign_opcode);
  if ((flags & 0xF) != 0) return drop(counters.drop_bad_version);
  bth = {.opcode = static_cast<Opcode>(opcode),
         .pkey = load<uint16_t>(bytes, 2),
         .qp = load<uint32_t>(bytes, 4) & low_24,
         .psn = {load<uint32_t>(bytes, 8) & low_24},
         .solicited = (flags & solicited_bit) != 0,
         .ack_request = (requests & ack_request_bit) != 0,
         .is_resent = (requests & resent_bit) != 0};
  return true;
}

bool has_tseth(Bytes packet) { return (load<uint8_t>(packet, 8) & tseth_bit) != 0; }

std::optional<uint16_t> read_tseth(Bytes bytes, size_t at) {
  if ((load<uint8_t>(bytes, at + 3) & 0xF) != 1) return std::nullopt;
  return load<uint16_t>(bytes, at);
}

bool read_write(Bytes bytes, Opcode opcode, Write& write, core::Counters& counters) {
  const size_t reth = bth_size + meth_size + (has_tseth(bytes) ? tseth_size : 0);
  const size_t start = reth + reth_size + (has_immediate(opcode) ? immediate_size : 0);
  const size_t padding = load<uint8_t>(bytes, 1) >> 4 & 3;
  if (bytes.size() < start + padding) return drop(counters.drop_truncated);
  if (bytes.size() % 4 != 0) return drop(counters.drop_malformed);
  write = {.rqmsn = load<uint16_t>(bytes, bth_size),
           .msn = load<uint16_t>(bytes, bth_size + 2),
           .timestamp = has_tseth(bytes) ? read_tseth(bytes, bth_size + meth_size) : std::nullopt,
           .address = load<uint64_t>(bytes, reth),
           .key = load<uint32_t>(bytes, reth + 8),
           .length = load<uint32_t>(bytes, reth + 12),
           .immediate = has_immediate(opcode) ? load<uint32_t>(bytes, reth + reth_size) : 0,
           .payload = bytes.subspan(start, bytes.size() - start - padding)};
  return true;
}

Reflection read_reflection(Bytes body, size_t timestamp_at) {
  return {load<uint32_t>(body, 4), load<uint16_t>(body, 8), load<uint16_t>(body, 10),
          load<uint16_t>(body, timestamp_at)};
}

void write_reflection(std::span<std::byte> body, const Reflection& reflection, size_t timestamp_at) {
  store(body, 4, reflection.entropy);
  store(body, 8, reflection.requester);
  store(body, 10, reflection.responder);
  store(body, timestamp_at, reflection.timestamp);
}

Sack read_sack(Bytes body) {
  const auto flags = load<uint8_t>(body, 1);
  // Any other type of CC_STATE means nothing to us.
  const uint32_t state = load<uint8_t>(body, 16) >> 4 == 0 ? load<uint32_t>(body, 32) : 0;
  return {.reflection = read_reflection(body, 28),
          .mark = static_cast<Sack::Mark>(flags >> 5 & 3),
          .answers_probe = (flags & 2) != 0,
          .trigger_offset = load<int16_t>(body, 2),
          .cumulative = {load<uint32_t>(body, 12) & low_24},
          .bitmap_offset = load<int16_t>(body, 18),
          .bitmap = load<uint64_t>(body, 20),
          .out_of_order = static_cast<uint16_t>(load<uint16_t>(body, 30) & 0x7FFF),
          .restores_window = state >> 31 != 0,
          .penalty = static_cast<uint8_t>(state >> 24 & 0x7F),
          .received = state & low_24};
}

void write_bth(std::span<std::byte> packet, const Bth& bth, size_t padding) {
  const uint32_t requests = (bth.ack_request ? ack_request_bit : 0) | (bth.is_resent ? resent_bit : 0);
  store(packet, 0, static_cast<uint8_t>(bth.opcode));
  store<uint8_t>(packet, 1, (bth.solicited ? solicited_bit : 0) | padding << 4);
  store(packet, 2, bth.pkey);
  store(packet, 4, bth.qp & low_24);
  store(packet, 8, requests << 24 | bth.psn.value);
}

// `fill` gets the zeroed body.
void send_control(core::Output& output, const wire::Route& route, Bth bth, Opcode opcode, const auto& fill) {
  const core::Unsealed room = output.reserve(route, bth.qp, bth_size + body_size(opcode), false);
  bth.opcode = opcode;
  std::ranges::fill(room.packet, std::byte{0});
  write_bth(room.packet, bth, 0);
  fill(room.packet.subspan(bth_size));
  room.seal();
  output.commit();
}

}  // namespace

bool parse(Bytes bytes, Packet& packet, core::Counters& counters) {
  if (!read_bth(bytes, packet.bth, counters)) return false;
  const Opcode opcode = packet.bth.opcode;
  if (is_write(opcode)) return read_write(bytes, opcode, packet.body.emplace<Write>(), counters);
  const Bytes body = bytes.subspan(bth_size);
  if (body.size() < body_size(opcode)) return drop(counters.drop_truncated);
  if (opcode == Opcode::ack) {
    const auto syndrome = load<uint8_t>(body, 0);
    packet.body = Ack{static_cast<Ack::Kind>(syndrome >> 5 & 3), static_cast<uint8_t>(syndrome & 0x1F),
                      load<uint32_t>(body, 0) & low_24};
  } else if (opcode == Opcode::sack) {
    packet.body = read_sack(body);
  } else if (opcode == Opcode::nack) {
    packet.body = Nack{read_reflection(body, 18),
                       static_cast<Nack::Reason>(load<uint8_t>(body, 2)),
                       {load<uint32_t>(body, 12) & low_24}};
  } else if (opcode == Opcode::probe) {
    packet.body = Probe{load<uint16_t>(body, 4), load<uint16_t>(body, 8), load<uint16_t>(body, 10),
                        read_tseth(body, 12)};
  } else if (opcode == Opcode::endpoint_request) {
    packet.body = EndpointRequest{static_cast<uint8_t>(load<uint8_t>(body, 1) & 3), read_tseth(body, 12)};
  } else if (opcode == Opcode::endpoint_response) {
    packet.body =
        EndpointResponse{static_cast<uint8_t>(load<uint8_t>(body, 1) >> 2 & 3), load<uint16_t>(body, 28)};
  } else {
    packet.body = Unsupported{};
  }
  return true;
}

bool parse_trimmed(Bytes bytes, Packet& packet, core::Counters& counters) {
  if (!read_bth(bytes, packet.bth, counters)) return false;
  if (!is_write(packet.bth.opcode)) return drop(counters.drop_malformed);
  const bool has_timestamp = has_tseth(bytes) && bytes.size() >= bth_size + meth_size + tseth_size;
  packet.body = Write{.timestamp = has_timestamp ? read_tseth(bytes, bth_size + meth_size) : std::nullopt};
  return true;
}

size_t write_size(Opcode opcode, size_t payload_size) {
  return bth_size + meth_size + reth_size + (has_immediate(opcode) ? immediate_size : 0) +
         (payload_size + 3) / 4 * 4;
}

std::span<std::byte> write_headers(std::span<std::byte> packet, const Bth& bth, const Write& write,
                                   size_t payload_size) {
  constexpr size_t reth = bth_size + meth_size;
  const size_t start = write_size(bth.opcode, 0);
  write_bth(packet, bth, -payload_size % 4);
  store(packet, bth_size, write.rqmsn);
  store(packet, bth_size + 2, write.msn);
  store(packet, reth, write.address);
  store(packet, reth + 8, write.key);
  store(packet, reth + 12, write.length);
  if (has_immediate(bth.opcode)) store(packet, reth + reth_size, write.immediate);
  std::ranges::fill(packet.subspan(start + payload_size), std::byte{0});
  return packet.subspan(start, payload_size);
}

void send(core::Output& output, const wire::Route& route, Bth bth, const Ack& ack) {
  send_control(output, route, bth, Opcode::ack, [&](std::span<std::byte> body) {
    store(body, 0, (static_cast<uint32_t>(ack.kind) << 5 | ack.code) << 24 | (ack.msn & low_24));
  });
}

void send(core::Output& output, const wire::Route& route, Bth bth, const Sack& sack) {
  send_control(output, route, bth, Opcode::sack, [&](std::span<std::byte> body) {
    store<uint8_t>(body, 1, static_cast<unsigned>(sack.mark) << 5 | (sack.answers_probe ? 2 : 0));
    store<uint16_t>(body, 2, sack.trigger_offset);
    write_reflection(body, sack.reflection, 28);
    store(body, 12, sack.cumulative.value);
    store<uint16_t>(body, 18, sack.bitmap_offset);
    store(body, 20, sack.bitmap);
    store(body, 30, sack.out_of_order);
    store(body, 32, sack.received & low_24);
    store<uint8_t>(body, 32, (sack.restores_window ? 0x80 : 0) | sack.penalty);
  });
}

void send(core::Output& output, const wire::Route& route, Bth bth, const Nack& nack) {
  send_control(output, route, bth, Opcode::nack, [&](std::span<std::byte> body) {
    constexpr uint8_t state_is_timestamp = 0x20;
    store(body, 2, static_cast<uint8_t>(nack.reason));
    write_reflection(body, nack.reflection, 18);
    store(body, 12, nack.psn.value);
    store(body, 16, state_is_timestamp);
  });
}

void send(core::Output& output, const wire::Route& route, Bth bth, const Probe& probe) {
  send_control(output, route, bth, Opcode::probe, [&](std::span<std::byte> body) {
    store(body, 4, probe.id);
    store(body, 8, probe.requester);
    store(body, 10, probe.responder);
    if (probe.timestamp) store(body, 12, uint32_t{*probe.timestamp} << 16 | 1);
  });
}

void send(core::Output& output, const wire::Route& route, Bth bth, const EndpointResponse& response) {
  send_control(output, route, bth, Opcode::endpoint_response, [&](std::span<std::byte> body) {
    store<uint8_t>(body, 1, response.operation << 2);
    store(body, 28, response.timestamp);
  });
}

}  // namespace metaroce::mrc
