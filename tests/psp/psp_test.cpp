#include <random>
#include <set>

#include "tests/psp/ends.hpp"
#include "tests/support/catch.hpp"
#include "transport/psp/hex.hpp"

namespace metaroce::psp::test {
namespace {

using namespace std::chrono_literals;
using protection::Mismatch;
using Texts = std::vector<std::string>;

struct Pair {
  Pair() {
    b_keys.copy(a_keys);
    b.emplace(b_keys, 2);
  }
  // Each step is half a round trip.
  void run(int steps, core::Duration step = 100us) {
    for (; steps != 0; --steps, now += step) {
      a.serve(now);
      b->serve(now);
      for (const auto& [from, to] : {std::pair(&a, &*b), std::pair(&*b, &a)}) {
        for (const Packet& packet : std::exchange(from->sent, {})) {
          wire.push_back(packet);
          if (!std::bernoulli_distribution(loss)(random)) to->receive(packet);
        }
      }
    }
  }
  bool passes() {
    a.received.clear();
    b->received.clear();
    a.post(*b, "a secret");
    b->post(a, "another");
    run(12);
    return b->received == Texts{"a secret"} && a.received == Texts{"another"};
  }

  KeyFile a_keys, b_keys;
  End a{a_keys, 1};
  std::optional<End> b;
  core::Time now{1000s};
  double loss = 0;
  std::mt19937 random{1};
  std::vector<Packet> wire;
};

MasterKey master_of(std::string_view hex) {
  MasterKey key{};
  for (size_t i = 0; i < key.size(); ++i)
    key[i] = std::byte(std::stoi(std::string(hex.substr(2 * i, 2)), nullptr, 16));
  return key;
}

}  // namespace

TEST_CASE("keys are derived as in the examples of PSP's specification") {
  CHECK(to_hex(derive_key(master_of("34448a064292601b11a0978f56a2d34cf3fc35ede1a6bc04f8db3e5243a2b0ca"),
                          0x12345678)) == "96c22dc799198090b74b70ae468e4e30");
  CHECK(to_hex(derive_key(master_of("563952565d3a78ae773ec1b779f2f2d99f4a7f53a6fbb9b07d5b71f39364d739"),
                          0x9a345678)) == "3946da2554eae46ad1ef77a64372edc4");
}

TEST_CASE("the first packet waits two round trips, and never shows on the wire") {
  Pair pair;
  pair.a.post(*pair.b, "a secret");
  pair.run(5);
  CHECK(pair.b->received == Texts{"a secret"});
  const auto secret = std::as_bytes(std::span("secret", 6));
  for (const Packet& packet : pair.wire) CHECK(std::ranges::search(packet, secret).empty());
  CHECK(std::ranges::search(pair.a.buffer, secret).empty());
}

TEST_CASE("a handshake gets through heavy loss") {
  Pair pair;
  pair.random.seed(GENERATE(range(1, 20)));
  pair.loss = 0.3;
  pair.a.post(*pair.b, "first");
  pair.run(3000, 1ms);
  CHECK(pair.a.counters.handshakes == 1);
  pair.loss = 0;
  CHECK(pair.passes());
}

TEST_CASE("a packet is taken once, in any order, and not at all if any bit has changed") {
  Pair pair;
  REQUIRE(pair.passes());
  for (int i = 0; i < 2000; ++i) pair.a.post(*pair.b, std::to_string(i));
  std::vector<Packet> packets = std::exchange(pair.a.sent, {});
  pair.b->received.clear();
  for (size_t bit = 0; bit < 8 * packets[0].size(); ++bit) {
    Packet changed = packets[0];
    changed[bit / 8] ^= std::byte{1} << bit % 8;
    pair.b->receive(changed);
  }
  CHECK(pair.b->received.empty());
  for (int round = 0; round < 2; ++round) {
    std::ranges::shuffle(packets, pair.random);
    for (const Packet& packet : packets) pair.b->receive(packet);
  }
  CHECK(pair.b->received.size() == 2000);
  CHECK(std::set(pair.b->received.begin(), pair.b->received.end()).size() == 2000);

  for (uint64_t i = 0; i < Inbound::window; ++i) pair.a.post(*pair.b, "x");
  pair.b->receive(pair.a.sent.back());
  for (const Packet& packet : packets) pair.b->receive(packet);
  CHECK(pair.b->received.size() == 2001);
}

TEST_CASE("a restarted peer takes nothing that was recorded, and is found again") {
  Pair pair;
  REQUIRE(pair.passes());
  pair.run(1, 200ms);
  pair.b.emplace(pair.b_keys, 2);
  for (const Packet& packet : std::exchange(pair.wire, {})) {
    pair.b->receive(packet);
    pair.b->serve(pair.now);
  }
  CHECK(pair.b->received.empty());
  CHECK(pair.b->counters.handshakes == 0);
  pair.b->sent.clear();
  pair.a.post(*pair.b, "lost");
  pair.run(10);
  pair.a.post(*pair.b, "found");
  pair.run(1);
  CHECK(pair.b->received == Texts{"found"});
}

TEST_CASE("session keys roll over with no loss, and no IV is used twice") {
  Pair pair;
  for (int second = 0; second < 40; ++second) {
    REQUIRE(pair.passes());
    pair.run(1, 1s);
  }
  std::erase_if(pair.wire, [](const Packet& packet) { return !has_psp_header(packet); });
  std::set<std::string> nonces;
  std::set<uint32_t> spis;
  for (const Packet& packet : pair.wire) {
    CHECK(nonces.insert(to_hex(std::span(packet).first(header_size))).second);
    spis.insert(spi_of(packet));
  }
  CHECK(spis.size() >= 8);
}

TEST_CASE("with a wrong key nothing passes, and both ends know why") {
  Pair pair;
  pair.b.emplace(KeyFile(), 2);
  CHECK(!pair.passes());
  CHECK(pair.a.received.size() + pair.b->received.size() == 0);
  CHECK((pair.a.mismatch == Mismatch::wrong_key && pair.b->mismatch == Mismatch::wrong_key));
}

TEST_CASE("hosts may get a new key file at different times, and a removed key ends its associations") {
  Pair pair;
  const bool is_second_told = GENERATE(true, false);
  const KeyFile next;
  pair.a_keys.copy(next);
  for (auto passed = 0s; passed < KeyRing::grace - 10s; passed += 5s) {
    if (passed == 60s && is_second_told) pair.b_keys.copy(next);
    pair.run(1, 5s);
    REQUIRE(pair.passes());
  }
  pair.run(20, 1s);
  CHECK(pair.passes() == is_second_told);
}

TEST_CASE("hellos and plaintext from anyone get a bounded number of answers") {
  Pair pair;
  pair.a.post(*pair.b, "first");
  pair.a.serve(pair.now);
  const Packet hello = pair.a.sent.at(0);
  auto message = protection::Keying::read(std::span(hello).first(hello.size() - 4)).value();
  message.data = message.data.first(50);
  for (int i = 0; i < 20'000; ++i) {
    ++message.id;
    pair.b->receive(message.write());
    pair.b->serve(pair.now);
  }
  CHECK(pair.b->sent.size() <= 1000);
  pair.run(2, 10ms);
  pair.run(50, 1ms);
  CHECK(pair.b->received == Texts{"first"});
}

}  // namespace metaroce::psp::test
