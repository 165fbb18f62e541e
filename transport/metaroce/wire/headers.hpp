// Every header of chapter 8, as values. codec.hpp turns them into bytes and back.
//
// On the wire, fields are big-endian and come in the order given here, with their widths in bits in
// the comments. Reserved fields are sent as 0 and ignored.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <variant>

#include "transport/metaroce/wire/bit_vector.hpp"
#include "transport/metaroce/wire/sequence.hpp"
#include "transport/wire/bytes.hpp"

namespace metaroce::wire {

// Table 8.1, with what follows the base header.
enum class Opcode : uint8_t {
  send = 0xC0,                  // METH, payload: any packet of a send
  send_last_immediate = 0xC1,   // METH, ImmDt, payload
  write_last_immediate = 0xC2,  // METH, RETH, ImmDt, payload
  send_last_invalidate = 0xC3,  // METH, IETH, payload
  send_last = 0xC4,             // METH, payload
  write = 0xC6,                 // METH, RETH, payload
  write_immediate = 0xC7,       // METH, RETH, payload: all but the last packet
  read = 0xCC,                  // METH, RETH
  read_immediate = 0xCD,        // METH, RETH, ImmDt
  read_response = 0xCF,         // METH, payload
  rnr_cancel = 0xD0,
  ack = 0xD1,
  atomic_response = 0xD2,   // METH, AtomicAckETH
  fetch_add = 0xD4,         // METH, AtomicETH
  compare_swap = 0xD5,      // METH, AtomicETH
  reliable_control = 0xDE,  // METH, Control, payload
  control = 0xDF,
};

constexpr bool is_response(Opcode opcode) {
  return opcode == Opcode::read_response || opcode == Opcode::atomic_response;
}

// §8.1: opcode 8, reserved 8, version 4, flow 12, destination QP 32, source QP 32.
struct Base {
  Opcode opcode{};
  uint16_t flow = 0;
  uint32_t dest_qp = 0;
  uint32_t source_qp = 0;

  Base reply(Opcode answer) const { return {answer, flow, source_qp, dest_qp}; }
  bool operator==(const Base&) const = default;
};

// §8.2. Between the flags and the POSN stands the pad count (4), which the codec looks after.
struct Meth {
  Fsn fsn;
  Fsn una;  // The sender needs nothing before this FSN acknowledged (§4.9).
  uint8_t tag = 0;
  bool ack_request = false;
  bool retransmission = false;
  bool timeout = false;
  bool solicited = false;  // Ours, on RC QPs alone: the specification reserves this bit.
  uint16_t posn = 0;       // The payload belongs at POSN x MTU.
  Csn csn;
  Msn msn;
  uint32_t rate_hint = 0;  // Gbit/s that the sender would like; 0 near the end of its data.
  uint32_t timestamp = 0;  // Nanoseconds.

  bool operator==(const Meth&) const = default;
};

// §8.3: of the whole message, and the same in each of its packets.
struct Reth {
  uint64_t address = 0;
  uint32_t key = 0;
  uint32_t length = 0;

  bool operator==(const Reth&) const = default;
};

// A packet with a METH. Its opcode says which of the other fields it has.
struct Data {
  Meth meth;
  Reth reth;               // An AtomicETH (§8.8.1) starts with the address and the key too.
  uint32_t immediate = 0;  // ImmDt (§8.4), or the key of an IETH (§8.8.4).
  uint64_t operand = 0;    // To swap in or add; in an AtomicAckETH (§8.8.2), the original value.
  uint64_t compare = 0;
  Bytes payload;          // Without declared padding.
  uint8_t posn_high = 0;  // Ours, between ends that have agreed: the base header's reserved byte.
};

// Table 8.3. The low five bits of the two RNR codes hold a backoff.
enum class AckStatus : uint8_t {
  in_order = 0x00,
  out_of_order = 0x01,
  hrnr = 0x20,
  brnr = 0x40,
  flow_unsupported = 0x60,
  invalid_request = 0x61,
  access_error = 0x62,
  operational_error = 0x63,
};

// Table 8.4.
constexpr uint8_t max_backoff = 15;
constexpr std::chrono::microseconds backoff_time(uint8_t code) {
  return std::chrono::microseconds(code == 0 ? 0 : 5 << (code < max_backoff ? code : max_backoff));
}
// The shortest backoff that is at least `time`, if there is one.
constexpr uint8_t backoff_code(std::chrono::nanoseconds time) {
  uint8_t code = 0;
  while (code < max_backoff && backoff_time(code) < time) ++code;
  return code;
}

// §8.5. In an HRNR or an error, the tag, both FSNs and the CDMSN name the offending packet.
struct Ack {
  static constexpr uint8_t max_ce_count = 15;

  uint8_t ce_count = 0;  // reserved 4, count 4
  uint8_t tag = 0;
  Fsn cumulative;
  Fsn max;
  AckStatus status = AckStatus::in_order;
  uint8_t backoff = 0;  // Within the status; then reserved 8.
  Msn cdmsn;
  uint16_t active_ports = 0;  // Then reserved 16.
  uint16_t rate_hint = 0;     // Gbit/s; with `flow_unsupported`, the number of flows.
  uint32_t timestamp = 0;
  // Ours, between ends that have agreed, in the two reserved fields: when the packet with that timestamp
  // came, in units of 1024 ns. 0 if unknown.
  uint32_t arrival = 0;
  BitVector received;  // With `out_of_order` and `brnr`.
  BitVector refused;   // With `brnr`.

  bool is_cumulative() const {
    return status == AckStatus::in_order || status == AckStatus::out_of_order || status == AckStatus::brnr;
  }
  bool operator==(const Ack&) const = default;
};

// §8.6.
struct RnrCancel {
  uint8_t flows = 0;
  uint8_t tag = 0;
  Csn posted;  // Then reserved 16.
  uint16_t rate_hint = 0;

  bool operator==(const RnrCancel&) const = default;
};

enum class ControlType : uint16_t {
  echo = 0,
  echo_reply = 1,
  // Ours, under types that the specification leaves free.
  datagram = 0x8000,
  datagram_returned = 0x8001,  // Nobody has the service that it was sent to.
  hello_reply = 0x8002,
};

// Table 8.6.
enum class EchoError : uint8_t { none = 0, unknown_qp = 1, unknown_tag = 3, flow_unsupported = 6 };

// §8.7.1.
struct Echo {
  uint8_t tag = 0;
  EchoError error = EchoError::none;
  uint16_t flows = 0;  // Then reserved 16.
  uint16_t active_ports = 0;

  bool operator==(const Echo&) const = default;
};

// Ours, for UD QPs: Q_Key 32, immediate 32, has immediate 1, solicited 1, reserved 14, length 16.
struct Datagram {
  uint32_t qkey = 0;
  uint32_t immediate = 0;
  bool has_immediate = false;
  bool solicited = false;

  bool operator==(const Datagram&) const = default;
};

// Ours: what one end of a QP tells the other in the handshake. It is the payload of an echo, which any other
// implementation sends back as it is, or of a `hello_reply`. "metaroce" 64, nonce 64, echo 64, life 32,
// MTU 16, the flags from the top bit down 16.
struct Hello {
  uint64_t nonce = 0;  // The sender's, for this life of its QP.
  uint64_t echo = 0;   // The receiver's, which shows that this is neither stale nor from a third host.
  uint32_t life = 0;   // 0 unless the QP has been connected to this peer before.
  uint16_t mtu = 0;
  bool is_ready = false;  // If not, only `echo` means anything.
  bool orders_writes = false;
  bool marks_last = false;       // §8.8.3
  bool wants_all_paths = false;  // The answer should come from each of the receiver's addresses.
  bool speaks_mrc = false;

  bool operator==(const Hello&) const = default;
};

// §8.7. The type says which of `echo` and `datagram` stands before the payload, if either does.
struct Control {
  ControlType type{};
  uint16_t id = 0;
  uint32_t timestamp = 0;
  Echo echo;
  Datagram datagram;
  Bytes payload;

  bool has_echo() const { return type == ControlType::echo || type == ControlType::echo_reply; }
  bool has_datagram() const {
    return type == ControlType::datagram || type == ControlType::datagram_returned;
  }
};

// A MetaRoCE opcode that table 8.1 does not define. Only its base header means anything (§5.5.2).
struct Undefined {};

struct Packet {
  Base base;
  std::variant<Undefined, Data, Ack, RnrCancel, Control> body;
};

}  // namespace metaroce::wire
