#include "transport/link/faults.hpp"

#include <bit>
#include <numeric>

#include "tests/link/support.hpp"

namespace metaroce::link::test {
namespace {

constexpr uint8_t count = 200;

struct Outcome {
  std::vector<Received> packets;
  std::vector<uint8_t> order;
  uint64_t faults = 0;
};

Outcome send_numbered(const Faults& faults) {
  Loop loop;
  const auto link = with_faults(std::move(loop.link), faults);
  std::vector<Bytes> packets(count);
  for (uint8_t i = 0; i < count; ++i) packets[i] = packet(0, 64, i);
  send(*link, loop.route, packets);
  Outcome outcome{receive(*link, link->counters().tx_packets), {}, link->counters().injected_faults};
  for (const Received& each : outcome.packets)
    outcome.order.push_back(static_cast<uint8_t>(each.bytes.back()));
  return outcome;
}

TEST_CASE("Without faults a link is not wrapped") {
  Loop loop;
  const Link* plain = loop.link.get();
  CHECK(with_faults(std::move(loop.link), {.seed = 1}).get() == plain);
}

TEST_CASE("Loss drops its share, the same for the same seed") {
  const Outcome outcome = send_numbered({.loss = 0.25, .seed = 1});
  CHECK(outcome.order.size() + outcome.faults == count);
  CHECK((outcome.faults > 25 && outcome.faults < 75));
  CHECK(send_numbered({.loss = 0.25, .seed = 1}).order == outcome.order);
  CHECK(send_numbered({.loss = 0.25, .seed = 2}).order != outcome.order);
}

TEST_CASE("Reordering loses nothing") {
  std::vector<uint8_t> all(count);
  std::iota(all.begin(), all.end(), 0);
  for (const double share : {0.1, 1.0}) {
    const Outcome outcome = send_numbered({.reorder = share, .seed = 1});
    CHECK(outcome.order != all);
    CHECK(std::ranges::is_permutation(outcome.order, all));
  }
}

TEST_CASE("Duplication sends a packet twice, also among reordered ones") {
  const Outcome outcome = send_numbered({.reorder = 1, .duplicate = 1, .seed = 1});
  for (uint8_t i = 0; i < count; ++i) CHECK(std::ranges::count(outcome.order, i) == 2);
}

TEST_CASE("Corruption flips one bit") {
  const Outcome outcome = send_numbered({.corrupt = 1, .seed = 1});
  REQUIRE(outcome.packets.size() == count);
  for (uint8_t i = 0; i < count; ++i) {
    const Bytes sent = packet(0, 64, i);
    const auto flips = [](std::byte a, std::byte b) { return std::popcount(static_cast<uint8_t>(a ^ b)); };
    CHECK(std::inner_product(sent.begin(), sent.end(), outcome.packets[i].bytes.begin(), 0, std::plus(),
                             flips) == 1);
  }
}

}  // namespace
}  // namespace metaroce::link::test
