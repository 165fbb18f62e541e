// The packets of MRC 1.0, as values. In this folder a section number is one of MRC's specification.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>

#include "transport/wire/bytes.hpp"

namespace metaroce::mrc {

// Table 6-2.
enum class Opcode : uint8_t {
  write_first = 0xC6,
  write_middle,
  write_last,
  write_last_immediate,
  write_only,
  write_only_immediate,
  ack = 0xD1,
  endpoint_request = 0xD8,
  endpoint_response,
  sack = 0xDC,
  nack,
  probe,
};

constexpr bool is_write(Opcode opcode) {
  return opcode >= Opcode::write_first && opcode <= Opcode::write_only_immediate;
}
// These three are for Writes.
constexpr bool starts_message(Opcode opcode) {
  return opcode == Opcode::write_first || opcode >= Opcode::write_only;
}
constexpr bool ends_message(Opcode opcode) { return opcode >= Opcode::write_last; }
constexpr bool has_immediate(Opcode opcode) {
  return opcode == Opcode::write_last_immediate || opcode == Opcode::write_only_immediate;
}

// A packet sequence number, which has 24 bits and wraps.
struct Psn {
  uint32_t value = 0;

  Psn operator+(int64_t steps) const { return {static_cast<uint32_t>(value + steps) & 0xFFFFFF}; }
  Psn operator-(int64_t steps) const { return *this + -steps; }
  // The shorter way round from `other`: negative if this comes before it.
  int32_t operator-(Psn other) const { return static_cast<int32_t>((value - other.value) << 8) >> 8; }
  bool operator==(const Psn&) const = default;
};

constexpr uint16_t default_pkey = 0xFFFF;
constexpr uint32_t endpoint_qp = 2;  // §7.3
constexpr uint32_t mpr_unit = 128;   // Packets.
constexpr int32_t sack_span = 64;

struct Bth {
  Opcode opcode{};
  uint16_t pkey = default_pkey;
  uint32_t qp = 0;
  Psn psn;
  bool solicited = false;
  bool ack_request = false;
  bool is_resent = false;  // In a SACK or a NACK, the packet that it answers was.

  bool operator==(const Bth&) const = default;
};

// METH, TSETH, RETH and ImmDt (§6.2.2).
struct Write {
  uint16_t rqmsn = 0;
  uint16_t msn = 0;
  std::optional<uint16_t> timestamp;
  uint64_t address = 0;  // Of this packet's payload,
  uint32_t key = 0;
  uint32_t length = 0;  // but of the whole message.
  uint32_t immediate = 0;
  wire::Bytes payload;
};

// AETH: the transport's own answer. Only this says that a Write has succeeded (§7.2.1).
struct Ack {
  enum class Kind : uint8_t { ack, rnr, reserved, nak };
  // The codes of an ACK (§6.4) and of NAKs. That of an RNR NAK is a time.
  static constexpr uint8_t no_credits = 0x1F, invalid_request = 1, access_error = 2, operational_error = 3;

  Kind kind = Kind::ack;
  uint8_t code = no_credits;
  uint32_t msn = 0;

  bool operator==(const Ack&) const = default;
};

// What a SACK or a NACK repeats of the packet that it answers.
struct Reflection {
  uint32_t entropy = 0;
  uint16_t requester = 0;  // The low halves of the QP numbers.
  uint16_t responder = 0;
  uint16_t timestamp = 0;

  bool operator==(const Reflection&) const = default;
};

// SETH and CC_STATE (§7.5.5.4, §7.5.5.5). Offsets count from the cumulative PSN.
struct Sack {
  enum class Mark : uint8_t { none, skip_once, always_skip, reserved };

  Reflection reflection;
  Mark mark = Mark::none;
  bool answers_probe = false;
  int16_t trigger_offset = 0;  // Or the probe's ID.
  Psn cumulative;
  int16_t bitmap_offset = 0;
  uint64_t bitmap = 0;
  uint16_t out_of_order = 0;
  bool restores_window = false;
  uint8_t penalty = 0;
  uint32_t received = 0;  // In units of 256 bytes.

  bool operator==(const Sack&) const = default;
};

// NETH (§7.5.5.6).
struct Nack {
  enum class Reason : uint8_t {
    trimmed = 0x01,
    trimmed_last_hop = 0x02,
    no_bitmap = 0x06,
    no_buffer = 0x07,
    no_resource = 0x0A,
    out_of_window = 0x0B,
    unexpected_event = 0x19,
  };

  Reflection reflection;
  Reason reason{};
  Psn psn;

  bool operator==(const Nack&) const = default;
};

// PETH (§7.5.5.7).
struct Probe {
  uint16_t id = 0;
  uint16_t requester = 0;
  uint16_t responder = 0;
  std::optional<uint16_t> timestamp;

  bool operator==(const Probe&) const = default;
};

// ERTH and EETH (§7.5.6). The operation is 0 for a port status update, and 1 for an EV probe.
struct EndpointRequest {
  uint8_t operation = 0;
  std::optional<uint16_t> timestamp;
};
struct EndpointResponse {
  uint8_t operation = 0;
  uint16_t timestamp = 0;
};

// A request of MRC's class that MRC does not have, such as a Send.
struct Unsupported {};

struct Packet {
  Bth bth;
  std::variant<Write, Ack, Sack, Nack, Probe, EndpointRequest, EndpointResponse, Unsupported> body;
};

}  // namespace metaroce::mrc
