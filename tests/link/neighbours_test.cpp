// Two ports on one cable, under a virtual clock. tests/e2e/test_links.py has Linux at the other end.
#include "transport/link/dpdk/neighbours.hpp"

#include "tests/support/catch.hpp"

namespace metaroce::link::dpdk {
namespace {

using namespace std::chrono_literals;
using Frame = std::vector<std::byte>;

struct Side {
  Side(uint8_t number, const char* text) : mac{2, 0, 0, 0, 0, number}, address(*wire::Address::parse(text)) {
    neighbours.set_addresses({address});
  }
  // Returns how many frames went.
  size_t pass_to(Side& other, Neighbours::Time now) {
    for (const Frame& frame : sent) other.neighbours.take(frame, now);
    return std::exchange(sent, {}).size();
  }

  wire::Mac mac;
  wire::Address address;
  std::optional<wire::Address> router;
  std::vector<Frame> sent;
  Neighbours neighbours{mac, [this](const wire::Path&) { return router; },
                        [this](Neighbours::Bytes frame) { sent.emplace_back(frame.begin(), frame.end()); }};
};

TEST_CASE("A port asks for its router seldom, follows a change of it, and takes no damaged answer") {
  for (const auto& [near, far, beyond] :
       {std::array{"10.0.0.1", "10.0.0.2", "10.9.0.1"}, {"fd00::1", "fd00::2", "fd09::1"}}) {
    Side host(1, near);
    Side router(2, far);
    const wire::Path path{host.address, *wire::Address::parse(beyond)};
    Neighbours::Time now;
    CHECK_FALSE(host.neighbours.find(path, now));
    CHECK(host.sent.empty());

    host.router = router.address;
    for (int i = 0; i < 50; ++i) CHECK_FALSE(host.neighbours.find(path, now += 5ms));
    CHECK(host.pass_to(router, now) == 2);
    const Frame answer = router.sent.at(0);
    const auto least = answer.begin() + (path.local.is_v4() ? 42 : answer.size());
    for (auto end = answer.begin(); end != least; ++end)
      host.neighbours.take(Frame(answer.begin(), end), now);
    Frame damaged = answer;
    damaged[path.local.is_v4() ? 18 : answer.size() - 1] ^= std::byte{1};
    host.neighbours.take(damaged, now);
    CHECK_FALSE(host.neighbours.find(path, now));
    router.pass_to(host, now);
    CHECK(host.neighbours.find(path, now += 1s) == router.mac);
    CHECK(host.sent.empty());

    Side spare(3, far);
    CHECK(host.neighbours.find(path, now += 1min) == router.mac);
    CHECK(host.pass_to(spare, now) == 1);
    spare.pass_to(host, now);
    CHECK(host.neighbours.find(path, now) == spare.mac);

    host.router = path.remote;
    CHECK_FALSE(host.neighbours.find(path, now += 1min));
    CHECK(host.pass_to(spare, now) == 1);
    CHECK(spare.sent.empty());
  }
}

}  // namespace
}  // namespace metaroce::link::dpdk
