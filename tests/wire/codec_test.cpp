// The expected bytes are worked out from the figures of chapter 8, one group of digits for each row.
#include "transport/metaroce/wire/codec.hpp"

#include <algorithm>

#include "tests/support/catch.hpp"
#include "tests/wire/hex.hpp"
#include "tools/sim/random.hpp"

namespace metaroce::wire::test {

namespace {

using Buffer = std::vector<std::byte>;

Base base(int opcode) { return {static_cast<Opcode>(opcode), 0xABC, 0x01020304, 0x05060708}; }
const std::string after_opcode = "000ABC 01020304 05060708";

template <class Body>
Buffer written(int opcode, const Body& body) {
  Buffer bytes(packet_size(body), std::byte{0xEE});
  write(bytes, base(opcode), body);
  return bytes;
}

Buffer written(int opcode, const Data& data) {
  Buffer bytes(packet_size(base(opcode).opcode, data.payload.size()), std::byte{0xEE});
  std::ranges::copy(data.payload, write_headers(bytes, base(opcode), data, data.payload.size()).begin());
  return bytes;
}

template <class Body>
Body parsed(const Buffer& bytes) {
  Packet packet;
  REQUIRE(parse(bytes, packet) == Drop::none);
  CHECK(packet.base == base(static_cast<int>(bytes[0])));
  return std::get<Body>(packet.body);
}

Drop drop_of(Bytes bytes) {
  Packet packet;
  return parse(bytes, packet);
}

const Meth meth{{0x1112}, {0x1314}, 0x15,     false,    false,      false,
                false,    0x1617,   {0x1819}, {0x1A1B}, 0x1C1D1E1F, 0x20212223};
std::string meth_hex(const std::string& flags) {
  return "11121314 15" + flags + "1617 18191A1B 1C1D1E1F 20212223";
}

const Ack ack{9, 0x15, {0x1112}, {0x1314}, AckStatus::in_order, 0, {0x1617}, 0x1819, 0x1A1B, 0x20212223};
std::string ack_hex(const std::string& status) {
  return "D1" + after_opcode + "09151112 1314" + status + "00 16171819 00001A1B 20212223";
}
std::string zeros(size_t words) { return std::string(8 * words, '0'); }

}  // namespace

TEST_CASE("each data opcode has the headers of table 8.1") {
  const Data data{
      meth, {0x3031323334353637, 0x38393A3B, 0x3C3D3E3F}, 0x40414243, 0x5051525354555657, 0x6061626364656667};
  const std::string reth = "30313233 34353637 38393A3B 3C3D3E3F";
  const std::string immediate = "40414243";
  const std::string atomic = "30313233 34353637 38393A3B 50515253 54555657 60616263 64656667";
  const std::vector<std::pair<std::string, std::string>> layouts{{"C0", ""},
                                                                 {"C1", immediate},
                                                                 {"C2", reth + immediate},
                                                                 {"C3", immediate},
                                                                 {"C4", ""},
                                                                 {"C6", reth},
                                                                 {"C7", reth},
                                                                 {"CC", reth},
                                                                 {"CD", reth + immediate},
                                                                 {"CF", ""},
                                                                 {"D2", "50515253 54555657"},
                                                                 {"D4", atomic},
                                                                 {"D5", atomic}};
  for (const auto& [code, headers] : layouts) {
    INFO(code);
    const int opcode = std::stoi(code, nullptr, 16);
    const Buffer expected =
        from_hex(std::string(code).append(after_opcode).append(meth_hex("00")).append(headers));
    CHECK(written(opcode, data) == expected);
    CHECK(written(opcode, parsed<Data>(expected)) == expected);

    Buffer cut(expected.begin(), expected.end() - 1);
    CHECK(drop_of(cut) == Drop::truncated);
  }
}

TEST_CASE("the A, R and T bits have their places") {
  for (const auto& [bit, flags] :
       {std::pair(&Meth::ack_request, "80"), {&Meth::retransmission, "40"}, {&Meth::timeout, "20"}}) {
    Data data{meth};
    data.meth.*bit = true;
    const Buffer expected = from_hex("C0" + after_opcode + meth_hex(flags));
    CHECK(written(0xC0, data) == expected);
    CHECK(parsed<Data>(expected).meth == data.meth);
  }
}

TEST_CASE("a payload is padded to four bytes, and the count says by how many") {
  const Buffer payload = from_hex("AABBCCDD EE");
  const std::string start = "C4" + after_opcode;
  CHECK(written(0xC4, Data{.meth = meth, .payload = payload}) ==
        from_hex(start + meth_hex("03") + "AABBCCDD EE000000"));
  CHECK(parsed<Data>(from_hex(start + meth_hex("0E") + zeros(4))).payload.size() == 2);
  CHECK(parsed<Data>(from_hex(start + meth_hex("00") + "AA")).payload.size() == 1);
  CHECK(drop_of(from_hex(start + meth_hex("05") + zeros(1))) == Drop::truncated);
}

TEST_CASE("an ack has the vectors that its status calls for") {
  const auto check = [](const Ack& body, const std::string& hex) {
    CHECK(written(0xD1, body) == from_hex(hex));
    CHECK(parsed<Ack>(from_hex(hex)) == body);
  };
  Ack body = ack;
  check(body, ack_hex("00"));
  body.status = AckStatus::access_error;
  check(body, ack_hex("62"));
  body.status = AckStatus::out_of_order;
  for (const unsigned bit : {1, 32, 255}) body.received.set(bit);
  const std::string received = "00000002 00000001" + zeros(5) + "80000000";
  check(body, ack_hex("01") + received);
  body.status = AckStatus::brnr;
  body.backoff = 10;
  body.refused.set(8);
  check(body, ack_hex("4A") + received + "00000100" + zeros(7));
  body.status = AckStatus::hrnr;
  body.received = body.refused = {};
  check(body, ack_hex("2A"));
}

TEST_CASE("vectors may be short, absent or uncalled for") {
  CHECK(parsed<Ack>(from_hex(ack_hex("01") + "00000006")).received == BitVector{{6}});
  CHECK(parsed<Ack>(from_hex(ack_hex("41") + zeros(8) + "00000005")).refused == BitVector{{5}});
  CHECK(parsed<Ack>(from_hex(ack_hex("41") + "00000006" + zeros(7))).received == BitVector{{6}});
  const Ack too_short = parsed<Ack>(from_hex(ack_hex("41") + "00000006"));
  CHECK(too_short.cumulative == ack.cumulative);
  CHECK_FALSE(too_short.received.any());
  CHECK(parsed<Ack>(from_hex(ack_hex("00") + std::string(128, 'F'))) == ack);
  CHECK_FALSE(parsed<Ack>(from_hex(ack_hex("21") + std::string(128, 'F'))).received.any());
}

TEST_CASE("a backoff shifts five microseconds") {
  using namespace std::chrono_literals;
  CHECK(backoff_time(0) == 0us);
  CHECK(backoff_time(1) == 10us);
  CHECK(backoff_time(15) == 163840us);
  CHECK(backoff_time(31) == 163840us);
  CHECK(backoff_code(641us) == 8);
  CHECK(backoff_code(1h) == 15);
}

TEST_CASE("an RNR-Cancel is as figure 8.6") {
  const RnrCancel cancel{0x11, 0x12, {0x1314}, 0x1516};
  const Buffer expected = from_hex("D0" + after_opcode + "11121314 00001516");
  CHECK(written(0xD0, cancel) == expected);
  CHECK(parsed<RnrCancel>(expected) == cancel);
}

TEST_CASE("an echo is as figure 8.8") {
  const Buffer payload = from_hex("AABBCCDD");
  const Control reply{ControlType::echo_reply,
                      0x1112,
                      0x13141516,
                      {0x17, EchoError::flow_unsupported, 0x1819, 0x1A1B},
                      {},
                      payload};
  const Buffer expected = from_hex("DF" + after_opcode + "00011112 13141516 17061819 00001A1B AABBCCDD");
  CHECK(written(0xDF, reply) == expected);
  CHECK(written(0xDF, parsed<Control>(expected)) == expected);
}

TEST_CASE("a datagram carries its own length") {
  const Buffer payload = from_hex("AA");
  const Control datagram{
      .type = ControlType::datagram, .datagram = {0x11121314, 0x15161718, true, true}, .payload = payload};
  const Buffer expected =
      from_hex("DF" + after_opcode + "80000000 00000000 11121314 15161718 C0000001 AA000000");
  CHECK(written(0xDF, datagram) == expected);
  CHECK(written(0xDF, parsed<Control>(expected)) == expected);
}

TEST_CASE("reserved fields are ignored") {
  Ack with_arrival = ack;  // Which counts only after a hello.
  with_arrival.arrival = 0xFFFFFF;
  CHECK(parsed<Ack>(from_hex("D1FF0ABC 01020304 05060708 F9151112 131400FF 16171819 FFFF1A1B 20212223")) ==
        with_arrival);
  CHECK(parsed<RnrCancel>(from_hex("D0" + after_opcode + "00000000 FFFF0001")).rate_hint == 1);
  CHECK(parsed<Data>(from_hex("C0" + after_opcode + meth_hex("10"))).meth.posn == meth.posn);
}

TEST_CASE("bytes that are no packet are dropped, with their reason") {
  CHECK(drop_of({}) == Drop::truncated);
  CHECK(drop_of(from_hex("D1" + after_opcode + zeros(4))) == Drop::truncated);
  CHECK(drop_of(from_hex("0A" + after_opcode + zeros(9))) == Drop::foreign_opcode);
  CHECK(drop_of(from_hex("C0001ABC" + zeros(9))) == Drop::bad_version);
  parsed<Undefined>(from_hex("C5" + after_opcode));
}

TEST_CASE("the parser keeps within any bytes") {
  sim::Random random(1);
  size_t strays = 0;
  size_t packets = 0;
  for (int i = 0; i < 50'000; ++i) {
    Buffer bytes(random.between(1, 110));
    for (std::byte& byte : bytes)
      byte = static_cast<std::byte>(random.pick<uint64_t>({0, 0x80, random.next()}));
    bytes[0] = static_cast<std::byte>(0xC0 + random.below(32));
    Packet packet;
    if (parse(bytes, packet) != Drop::none) continue;
    ++packets;
    Bytes payload;
    if (const auto* const data = std::get_if<Data>(&packet.body)) payload = data->payload;
    if (const auto* const control = std::get_if<Control>(&packet.body)) payload = control->payload;
    if (!payload.empty() && (payload.data() < bytes.data() || &payload.back() > &bytes.back())) ++strays;
  }
  CHECK(packets > 5000);
  CHECK(strays == 0);
}

}  // namespace metaroce::wire::test
