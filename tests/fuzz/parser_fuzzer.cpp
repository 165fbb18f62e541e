// Any bytes give a packet or a reason to drop them, in every framing, and a packet survives being written.
#include <vector>

#include "tests/fuzz/input.hpp"
#include "transport/metaroce/wire/codec.hpp"
#include "transport/protection/mcrc.hpp"
#include "transport/protection/plain.hpp"
#include "transport/wire/ip_frame.hpp"

namespace metaroce::fuzz {
namespace {

using namespace wire;
using Buffer = std::vector<std::byte>;

Buffer written(const Base& base, const Data& data) {
  Buffer bytes(packet_size(base.opcode, data.payload.size()));
  std::ranges::copy(data.payload, write_headers(bytes, base, data, data.payload.size()).begin());
  return bytes;
}

Buffer written(const Base& /*base*/, const Undefined& /*body*/) { return {}; }

Buffer written(const Base& base, const auto& body) {
  Buffer bytes(packet_size(body));
  write(bytes, base, body);
  return bytes;
}

Buffer written(const Packet& packet) {
  return std::visit([&](const auto& body) { return written(packet.base, body); }, packet.body);
}

void check_packet(Bytes bytes, bool has_mcrc) {
  Packet packet, again;
  protection::Plain protection(has_mcrc);
  core::Counters counters;
  const auto opened = protection.open({.bytes = bytes, .stride = bytes.size()}, counters);
  if (opened.empty() || parse(opened[0], packet) != Drop::none) return;
  const Buffer first = written(packet);
  if (first.empty()) return;
  expect(parse(first, again) == Drop::none, "what was written is no packet");
  expect(again.base == packet.base && written(again) == first,
         "a packet changes when it is written and read");
}

void check_frame(Bytes frame) {
  for (const Framing framing : {Framing::ethernet, Framing::esun}) {
    if (const auto inner = unframe(framing, frame)) check_packet(inner->packet, has_mcrc(framing));
  }
  const auto ip = read_ip_header(frame);
  if (!ip || !udp_port_of(*ip)) return;
  if (const auto inner = read_udp_header(*ip)) check_packet(inner->packet, true);
}

// No fuzzer finds a checksum by itself.
void check_garbled_frame(Input input) {
  const Address address = *Address::parse(input.flag() ? "fd00::1" : "10.0.0.1");
  Buffer frame(udp_headers_size(address) + input.byte());
  write_udp_headers(frame, {.path = {address, address}}, 2766, Checksums::both);
  input.garble(frame);
  if (address.is_v4()) {
    const auto rest = std::span(frame).subspan(ethernet_header_size);
    rest[10] = rest[11] = {};
    const uint16_t sum = checksum(rest.first(std::min(static_cast<size_t>(rest[0]) % 16 * 4, rest.size())));
    std::memcpy(&rest[10], &sum, sizeof sum);
  }
  check_frame(Buffer(frame.begin(), frame.end() - input.below(frame.size())));
}

}  // namespace

void run(Input input) {
  check_garbled_frame(input);
  const Bytes bytes = input.bytes();
  check_frame(bytes);
  check_packet(bytes, false);
  Buffer sealed(bytes.size() + protection::mcrc_size);
  std::ranges::copy(bytes, sealed.begin());
  protection::seal(sealed);
  check_packet(sealed, true);
}

}  // namespace metaroce::fuzz
