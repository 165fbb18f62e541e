#include "transport/metaroce/wire/codec.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace metaroce::wire {
namespace {

constexpr size_t base_size = 12, meth_size = 20, reth_size = 16, immediate_size = 4, atomic_size = 28,
                 original_size = 8, ack_size = 20, vector_size = 32, cancel_size = 8, control_size = 8,
                 echo_size = 8, datagram_size = 12;
constexpr uint8_t transport_bits = 0xE0, metaroce_transport = 0xC0, backoff_bits = 0x1F;

constexpr uint64_t hello_mark = 0x6D657461726F6365;  // "metaroce"

// Which headers follow a METH.
struct Layout {
  bool reth = false, immediate = false, atomic = false, original = false;

  size_t size() const {
    return meth_size + (reth ? reth_size : 0) + (immediate ? immediate_size : 0) +
           (atomic ? atomic_size : 0) + (original ? original_size : 0);
  }
};

constexpr bool is_atomic(Opcode opcode) { return opcode > Opcode::atomic_response && opcode <= Opcode{0xD7}; }

constexpr bool has_meth(Opcode opcode) {
  using enum Opcode;
  return opcode <= send_last || opcode == write || opcode == write_immediate || opcode == read ||
         opcode == read_immediate || opcode == read_response || opcode == atomic_response ||
         is_atomic(opcode) || opcode == reliable_control;
}

constexpr Layout layout_of(Opcode opcode) {
  using enum Opcode;
  switch (opcode) {
    case send_last_immediate:
    case send_last_invalidate:
      return {.immediate = true};
    case write:
    case write_immediate:
    case read:
      return {.reth = true};
    case write_last_immediate:
    case read_immediate:
      return {.reth = true, .immediate = true};
    case atomic_response:
      return {.original = true};
    default:
      return {.atomic = is_atomic(opcode)};
  }
}

constexpr size_t padding(size_t size) { return (4 - size % 4) % 4; }

template <class T>
T big_endian(T value) {
  if constexpr (std::endian::native == std::endian::big || sizeof(T) == 1) {
    return value;
  } else {
    return static_cast<T>(__builtin_bswap64(value) >> (64 - 8 * sizeof(T)));
  }
}

// Its user checks `rest` before each header.
struct Reader {
  Bytes rest;

  template <class T>
  T take() {
    T value;
    std::memcpy(&value, rest.data(), sizeof value);
    rest = rest.subspan(sizeof value);
    return big_endian(value);
  }
  uint8_t u8() { return take<uint8_t>(); }
  uint16_t u16() { return take<uint16_t>(); }
  uint32_t u32() { return take<uint32_t>(); }
  uint64_t u64() { return take<uint64_t>(); }

  // Words that the packet leaves out are zero (§8.5).
  void vector(BitVector& bits) {
    for (uint32_t& word : bits.words) word = rest.size() >= sizeof word ? u32() : 0;
  }
};

struct Writer {
  std::byte* at;

  template <class T>
  Writer& put(T value) {
    value = big_endian(value);
    std::memcpy(at, &value, sizeof value);
    at += sizeof value;
    return *this;
  }
  Writer& u8(unsigned value) { return put(static_cast<uint8_t>(value)); }
  Writer& u16(size_t value) { return put(static_cast<uint16_t>(value)); }
  Writer& u32(uint32_t value) { return put(value); }
  Writer& u64(uint64_t value) { return put(value); }

  void vector(const BitVector& bits) {
    for (const uint32_t word : bits.words) u32(word);
  }
};

void pad(std::span<std::byte> packet, std::byte* from) {
  std::fill(from, packet.data() + packet.size(), std::byte{0});
}

Writer start(std::span<std::byte> packet, const Base& base, uint8_t posn_high = 0) {
  Writer out{packet.data()};
  out.u8(static_cast<uint8_t>(base.opcode))
      .u8(posn_high)
      .u16(base.flow & 0xFFF)
      .u32(base.dest_qp)
      .u32(base.source_qp);
  return out;
}

bool read(Reader in, Layout layout, Data& data) {
  if (in.rest.size() < layout.size()) return false;
  Meth& meth = data.meth;
  meth.fsn = {in.u16()};
  meth.una = {in.u16()};
  meth.tag = in.u8();
  const uint8_t flags = in.u8();
  meth.ack_request = (flags & 0x80) != 0;
  meth.retransmission = (flags & 0x40) != 0;
  meth.timeout = (flags & 0x20) != 0;
  meth.solicited = (flags & 0x10) != 0;
  meth.posn = in.u16();
  meth.csn = {in.u16()};
  meth.msn = {in.u16()};
  meth.rate_hint = in.u32();
  meth.timestamp = in.u32();

  if (layout.reth) data.reth = {in.u64(), in.u32(), in.u32()};
  if (layout.immediate) data.immediate = in.u32();
  if (layout.atomic) data.reth = {in.u64(), in.u32(), sizeof data.operand};
  if (layout.atomic || layout.original) data.operand = in.u64();
  if (layout.atomic) data.compare = in.u64();

  const size_t pad = flags & 0x0F;
  if (in.rest.size() < pad) return false;
  data.payload = in.rest.first(in.rest.size() - pad);
  return true;
}

bool read(Reader in, Ack& ack) {
  if (in.rest.size() < ack_size) return false;
  ack.ce_count = in.u8() & Ack::max_ce_count;
  ack.tag = in.u8();
  ack.cumulative = {in.u16()};
  ack.max = {in.u16()};
  const uint8_t status = in.u8();
  const AckStatus kind{static_cast<uint8_t>(status & ~backoff_bits)};
  const bool is_rnr = kind == AckStatus::hrnr || kind == AckStatus::brnr;
  ack.status = is_rnr ? kind : AckStatus{status};
  ack.backoff = is_rnr ? status & backoff_bits : 0;
  ack.arrival = in.u8() << 16;
  ack.cdmsn = {in.u16()};
  ack.active_ports = in.u16();
  ack.arrival |= in.u16();
  ack.rate_hint = in.u16();
  ack.timestamp = in.u32();

  // A BRNR without its whole first vector has no usable vector at all (§8.5).
  const bool has_both = ack.status == AckStatus::brnr && in.rest.size() >= vector_size;
  if (ack.status == AckStatus::out_of_order || has_both) in.vector(ack.received);
  if (has_both) in.vector(ack.refused);
  return true;
}

bool read(Reader in, RnrCancel& cancel) {
  if (in.rest.size() < cancel_size) return false;
  cancel = {in.u8(), in.u8(), {in.u16()}, static_cast<uint16_t>(in.u32())};
  return true;
}

size_t headers_size(const Control& control) {
  return control_size + (control.has_echo() ? echo_size : 0) + (control.has_datagram() ? datagram_size : 0);
}

bool read(Reader in, Control& control) {
  const size_t size = in.rest.size();
  if (size < control_size) return false;
  control.type = ControlType{in.u16()};
  control.id = in.u16();
  control.timestamp = in.u32();
  if (size < headers_size(control)) return false;

  if (control.has_echo()) {
    control.echo = {in.u8(), EchoError{in.u8()}, in.u16(), static_cast<uint16_t>(in.u32())};
  } else if (control.has_datagram()) {
    control.datagram = {in.u32(), in.u32()};
    const uint16_t flags = in.u16();
    control.datagram.has_immediate = (flags & 0x8000) != 0;
    control.datagram.solicited = (flags & 0x4000) != 0;
    const size_t length = in.u16();
    if (in.rest.size() < length) return false;
    in.rest = in.rest.first(length);
  }
  control.payload = in.rest;
  return true;
}

bool read_body(Reader in, uint8_t posn_high, Packet& packet) {
  const Opcode opcode = packet.base.opcode;
  if (has_meth(opcode))
    return read(in, layout_of(opcode), packet.body.emplace<Data>(Data{.posn_high = posn_high}));
  if (opcode == Opcode::ack) return read(in, packet.body.emplace<Ack>());
  if (opcode == Opcode::rnr_cancel) return read(in, packet.body.emplace<RnrCancel>());
  if (opcode == Opcode::control) return read(in, packet.body.emplace<Control>());
  packet.body = Undefined{};
  return true;
}

}  // namespace

Drop parse(Bytes bytes, Packet& packet) {
  if (bytes.size() < base_size) return Drop::truncated;
  Reader in{bytes};
  const uint8_t opcode = in.u8();
  if ((opcode & transport_bits) != metaroce_transport) return Drop::foreign_opcode;
  const uint8_t posn_high = in.u8();
  const uint16_t version_and_flow = in.u16();
  if (version_and_flow >> 12 != 0) return Drop::bad_version;
  packet.base = {Opcode{opcode}, version_and_flow, in.u32(), in.u32()};
  return read_body(in, posn_high, packet) ? Drop::none : Drop::truncated;
}

size_t packet_size(Opcode opcode, size_t payload_size) {
  return base_size + layout_of(opcode).size() + payload_size + padding(payload_size);
}

size_t packet_size(const Ack& ack) {
  const size_t vectors = ack.status == AckStatus::brnr ? 2 : ack.status == AckStatus::out_of_order ? 1 : 0;
  return base_size + ack_size + vectors * vector_size;
}

size_t packet_size(const RnrCancel& /*cancel*/) { return base_size + cancel_size; }

size_t packet_size(const Control& control) {
  const size_t payload = control.payload.size();
  return base_size + headers_size(control) + payload + padding(payload);
}

std::span<std::byte> write_headers(std::span<std::byte> packet, const Base& base, const Data& data,
                                   size_t payload_size) {
  const Meth& meth = data.meth;
  const Layout layout = layout_of(base.opcode);
  const size_t pad = packet.size() - base_size - layout.size() - payload_size;
  const unsigned flags = (meth.ack_request ? 0x80 : 0) | (meth.retransmission ? 0x40 : 0) |
                         (meth.timeout ? 0x20 : 0) | (meth.solicited ? 0x10 : 0);

  Writer out = start(packet, base, data.posn_high);
  out.u16(meth.fsn.value).u16(meth.una.value).u8(meth.tag).u8(flags | pad).u16(meth.posn);
  out.u16(meth.csn.value).u16(meth.msn.value).u32(meth.rate_hint).u32(meth.timestamp);
  if (layout.reth) out.u64(data.reth.address).u32(data.reth.key).u32(data.reth.length);
  if (layout.immediate) out.u32(data.immediate);
  if (layout.atomic) out.u64(data.reth.address).u32(data.reth.key).u64(data.operand).u64(data.compare);
  if (layout.original) out.u64(data.operand);
  std::fill_n(out.at + payload_size, pad, std::byte{0});
  return {out.at, payload_size};
}

HelloBytes to_bytes(const Hello& hello) {
  HelloBytes bytes;
  Writer out{bytes.data()};
  out.u64(hello_mark).u64(hello.nonce).u64(hello.echo).u32(hello.life).u16(hello.mtu);
  out.u16(hello.is_ready << 15 | hello.orders_writes << 14 | hello.marks_last << 13 |
          hello.wants_all_paths << 12 | hello.speaks_mrc << 11);
  return bytes;
}

std::optional<Hello> hello_in(const Control& control) {
  Reader in{control.payload};
  const bool may_have_one = control.has_echo() || control.type == ControlType::hello_reply;
  if (!may_have_one || in.rest.size() < sizeof(HelloBytes) || in.u64() != hello_mark) return std::nullopt;
  Hello hello{in.u64(), in.u64(), in.u32(), in.u16()};
  const uint16_t flags = in.u16();
  hello.is_ready = (flags & 0x8000) != 0;
  hello.orders_writes = (flags & 0x4000) != 0;
  hello.marks_last = (flags & 0x2000) != 0;
  hello.wants_all_paths = (flags & 0x1000) != 0;
  hello.speaks_mrc = (flags & 0x0800) != 0;
  return hello;
}

void write(std::span<std::byte> packet, const Base& base, const Ack& ack) {
  Writer out = start(packet, base);
  out.u8(ack.ce_count).u8(ack.tag).u16(ack.cumulative.value).u16(ack.max.value);
  out.u8(static_cast<uint8_t>(ack.status) | ack.backoff)
      .u8(ack.arrival >> 16)
      .u16(ack.cdmsn.value)
      .u16(ack.active_ports);
  out.u16(ack.arrival).u16(ack.rate_hint).u32(ack.timestamp);
  if (ack.status == AckStatus::out_of_order || ack.status == AckStatus::brnr) out.vector(ack.received);
  if (ack.status == AckStatus::brnr) out.vector(ack.refused);
  pad(packet, out.at);
}

void write(std::span<std::byte> packet, const Base& base, const RnrCancel& cancel) {
  Writer out = start(packet, base);
  out.u8(cancel.flows).u8(cancel.tag).u16(cancel.posted.value).u16(0).u16(cancel.rate_hint);
  pad(packet, out.at);
}

void write(std::span<std::byte> packet, const Base& base, const Control& control) {
  Writer out = start(packet, base);
  out.u16(static_cast<uint16_t>(control.type)).u16(control.id).u32(control.timestamp);
  if (control.has_echo()) {
    const Echo& echo = control.echo;
    out.u8(echo.tag).u8(static_cast<uint8_t>(echo.error)).u16(echo.flows).u16(0).u16(echo.active_ports);
  } else if (control.has_datagram()) {
    const Datagram& datagram = control.datagram;
    out.u32(datagram.qkey).u32(datagram.immediate);
    out.u16((datagram.has_immediate ? 0x8000 : 0) | (datagram.solicited ? 0x4000 : 0));
    out.u16(control.payload.size());
  }
  pad(packet, copy(control.payload, out.at));
}

}  // namespace metaroce::wire
