#include "transport/wire/framing.hpp"

#include "tests/support/catch.hpp"
#include "tests/wire/hex.hpp"
#include "transport/metaroce/wire/codec.hpp"
#include "transport/wire/ip_frame.hpp"

namespace metaroce::wire::test {
namespace {

using Frame = std::vector<std::byte>;

Route route_between(const char* local, const char* remote) {
  return {{Address::parse(local).value(), Address::parse(remote).value()}, 0xC123, 46, Ecn::congestion};
}

}  // namespace

TEST_CASE("without IP, a frame's header comes from the GIDs, and gives them back") {
  const Route route = route_between("fe80::ff:fe00:1", "fe80::a8bb:ccff:fedd:eeff");
  Frame frame(min_frame_size);
  REQUIRE(write_frame_header(Framing::esun, route, frame.data()));
  CHECK(Frame(frame.begin(), frame.begin() + 18) == from_hex("AABBCCDDEEFF 020000000001 FC0E 37C12370"));
  const Route back{{route.path.remote, route.path.local}, 0xC123, 40, Ecn::congestion};
  CHECK(unframe(Framing::esun, frame).value().route == back);

  CHECK_FALSE(unframe(Framing::ethernet, frame));
  CHECK_FALSE(unframe(Framing::esun, std::span(frame).first(18)));
  frame[14] |= std::byte{0x40};  // A later revision.
  CHECK_FALSE(unframe(Framing::esun, frame));
  for (const char* no_mac : {"10.0.0.1", "fe80::1", "fe80::100:ff:fe00:1"}) {
    CHECK_FALSE(
        write_frame_header(Framing::ethernet, route_between("fe80::ff:fe00:1", no_mac), frame.data()));
  }
}

TEST_CASE("without IP, a short packet declares the padding that fills its frame") {
  for (const Framing framing : {Framing::ethernet, Framing::esun}) {
    for (size_t payload = 0; payload < 20; ++payload) {
      Frame bytes(std::max(packet_size(Opcode::send, payload), least_packet(framing)));
      write_headers(bytes, {Opcode::send}, {}, payload);
      CHECK(header_size(framing) + bytes.size() + (has_mcrc(framing) ? 4 : 0) >= min_frame_size);
      Packet packet;
      REQUIRE(parse(bytes, packet) == Drop::none);
      CHECK(std::get<Data>(packet.body).payload.size() == payload);
    }
  }
}

TEST_CASE("our own UDP headers read back, and a frame that is cut anywhere gives no packet") {
  for (const Route& route : {route_between("10.0.0.1", "10.0.0.2"), route_between("fd00::1", "fd00::2")}) {
    Frame frame(udp_headers_size(route.path.remote) + 33, std::byte{7});
    write_udp_headers(frame, route, 2766, Checksums::both);
    const IpPacket ip = read_ip_header(frame).value();
    CHECK(udp_port_of(ip) == 2766);
    CHECK(checksum(ip.payload, ip.header.pseudo_sum(ip.payload.size())) == 0xffff);
    const auto [back, packet] = read_udp_header(ip).value();
    CHECK(back == Route{{route.path.remote, route.path.local}, 0xC123, 46, Ecn::congestion});
    CHECK(packet.size() == 33);
    for (auto end = frame.begin(); end != frame.end(); ++end) {
      const Frame cut(frame.begin(), end);
      const auto part = read_ip_header(cut);
      CHECK_FALSE((part && read_udp_header(*part)));
    }
  }
}

}  // namespace metaroce::wire::test
