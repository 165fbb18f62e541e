// The connection manager's messages and protocol. The fuzzer is both programs, the clock, and a network that
// also forges. No notice may come for a connection that a program does not hold, and none may be left.
#include <deque>
#include <utility>

#include "kernel-abi/cm/connections.hpp"
#include "tests/fuzz/input.hpp"

namespace metaroce::fuzz {
namespace {

using namespace cm;
using namespace std::chrono_literals;

struct Flying {
  uint32_t to;
  std::vector<std::byte> bytes;
};

struct End final : Surroundings {
  explicit End(uint32_t qp_number) : qp_number(qp_number), tokens(qp_number * 100) {}

  Token new_token() override { return ++tokens; }

  void send(const Peer& peer, const Message& message) override {
    expect(decode(encode(message)) == message, "a message changes when it is written and read");
    if (sent.size() < 100) sent.push_back({peer.qp_number, encode(message)});
  }

  Admission admit(Token token, const Peer& /*peer*/, const Message& /*request*/) override {
    if (admission == Admission::admitted) held.push_back(token);
    return admission;
  }

  void notify(Token token, Notice notice, const Message& /*cause*/) override {
    expect(std::ranges::count(held, token) == 1, "a notice for a connection that nobody holds");
    expect(noticed.emplace(token, notice).second, "a notice is doubled");
  }

  void receive(uint32_t from, std::span<const std::byte> bytes, Time now) {
    const auto message = decode(bytes);
    if (!message) return;
    expect(std::ranges::equal(encode(*message), bytes), "a message changes when it is read and written");
    connections.receive({.qp_number = from}, *message, now);
  }

  void call(Input& input, Time now) {
    const size_t kind = input.below(8);
    if (kind == 0) return held.push_back(connections.connect({}, {.datagram = input.rarely()}, now));
    if (held.empty()) return;
    const Token token = held[input.below(held.size())];
    if (kind == 1 || kind == 2) connections.accept(token, {}, now);
    if (kind == 3) connections.establish(token, now);
    if (kind == 4) connections.reject(token, {.reason = Reason::program}, now);
    if (kind == 5) connections.disconnect(token, now);
    if (kind == 6) admission = input.pick({Admission::admitted, Admission::busy, Admission::no_listener});
    if (kind != 7) return;
    connections.release(token, now);
    std::erase(held, token);
  }

  void check_end(Time now) {
    for (const Token token : std::exchange(held, {})) connections.release(token, now);
    for (size_t left = 100 * connections.size(); connections.deadline(); --left) {
      expect(left != 0, "a connection lasts for ever");
      connections.expire(now = std::max(now, *connections.deadline()));
    }
    expect(connections.size() == 0, "a connection has no deadline");
  }

  uint32_t qp_number;
  Token tokens;
  Admission admission = Admission::admitted;
  std::vector<Token> held;
  std::set<std::pair<Token, Notice>> noticed;
  std::deque<Flying> sent;
  Connections connections{*this};
};

void carry(Input& input, End& from, End& to, Time now) {
  if (from.sent.empty()) return;
  const uint8_t ways = input.byte();
  const auto chosen = from.sent.begin() + (ways & 1 ? input.below(from.sent.size()) : 0);
  Flying copy = *chosen;
  if (ways % 8 < 6) from.sent.erase(chosen);
  if (ways % 8 == 4) return;
  if (ways >> 3 == 1) copy.bytes.resize(input.below(max_message_size + 10));
  if (ways >> 5 == 1) input.garble(std::span(copy.bytes).first(std::min<size_t>(copy.bytes.size(), 24)));
  if (ways >> 5 == 2) return from.receive(copy.to, copy.bytes, now);  // As from an unbound service.
  to.receive(from.qp_number, copy.bytes, now);
}

}  // namespace

void run(Input input) {
  Time now = Time{} + 1h;
  End first(1), second(2);
  first.receive(2, Input(input).bytes(), now);
  while (!input.empty()) {
    const uint8_t action = input.byte();
    End& end = action & 1 ? first : second;
    if (action < 96) {
      end.call(input, now);
    } else if (action < 224) {
      carry(input, end, action & 1 ? second : first, now);
    } else {
      const auto step = input.pick({20ms, 700ms, 6000ms});
      for (size_t steps = 1 + input.below(24); steps != 0; --steps) end.connections.expire(now += step);
    }
  }
  first.check_end(now);
  second.check_end(now);
}

}  // namespace metaroce::fuzz
