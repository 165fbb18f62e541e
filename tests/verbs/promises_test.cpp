// What RC promises about memory. Run under loss and reordering, with `rc_ordering` on and then off.
#include <algorithm>

#include "tests/verbs/test_case.hpp"

namespace metaroce::test {
namespace {

constexpr size_t slots = 16;
constexpr size_t slot_size = 8000;

// Programs that poll memory race with the NIC by design.
[[gnu::no_sanitize_thread]] bool shows(const Pages& memory, const Pages& expected, size_t start,
                                       size_t length) {
  const volatile uint8_t* actual = memory.data();
  const uint8_t* wanted = expected.data();
  for (size_t at = start; at < start + length; ++at) {
    if (actual[at] != wanted[at]) return false;
  }
  __asm__ volatile("" ::: "memory");
  return true;
}

// Watches each slot until `count` requests are complete: none may be flagged before it is whole.
bool watch(const Rig& rig, size_t count, size_t size, const std::function<size_t(size_t)>& flag_of) {
  bool kept = true;
  wait_until(
      [&] {
        for (size_t slot = 0; slot < slots; ++slot) {
          if (shows(rig.remote, rig.local, flag_of(slot), 1)) {
            kept &= shows(rig.remote, rig.local, slot * size, size);
          }
        }
        ibv_wc completion{};
        if (ibv_poll_cq(rig.requester.cq, 1, &completion) == 1) count -= completion.status == IBV_WC_SUCCESS;
        return count == 0;
      },
      "waiting for the writes");
  return kept;
}

void copy(const Rig& rig, size_t start, size_t length) {
  rig.requester.post(write(rig.local.sge(length, start)).at(rig.remote, start));
}

bool flag_follows_data(const Rig& rig) {
  const auto flag_of = [](size_t slot) { return slots * slot_size + slot * 8; };
  for (size_t slot = 0; slot < slots; ++slot) {
    copy(rig, slot * slot_size, slot_size);
    copy(rig, flag_of(slot), 8);
  }
  return watch(rig, 2 * slots, slot_size, flag_of);
}

bool last_byte_lands_last(const Rig& rig) {
  for (size_t slot = 0; slot < slots; ++slot) copy(rig, slot * slot_size, slot_size);
  return watch(rig, slots, slot_size, [](size_t slot) { return (slot + 1) * slot_size - 1; });
}

bool last_write_wins(const Rig& rig) {
  const Pages expected(2 * slot_size);
  for (size_t slot = 0; slot < slots; ++slot) {
    // Each overlaps the others in a different way.
    const size_t start = slot * 1237 % slot_size, length = slot_size - slot * 431;
    rig.requester.post(write(rig.local.sge(length, slot * slot_size)).at(rig.remote, start));
    std::ranges::copy(rig.local.subspan(slot * slot_size, length), expected.data() + start);
  }
  for (size_t slot = 0; slot < slots; ++slot) rig.requester.done();
  return rig.remote.matches(expected, expected.size());
}

bool read_sees_write(const Rig& rig) {
  const Buffer back(rig.pd, slots * slot_size);
  for (size_t start = 0; start < back.size(); start += slot_size) {
    copy(rig, start, slot_size);
    rig.requester.post(read(back.sge(slot_size, start)).at(rig.remote, start));
  }
  for (size_t request = 0; request < 2 * slots; ++request) rig.requester.done();
  return back.matches(rig.local, back.size());
}

using Promise = bool (*)(const Rig&);

std::pair<const char*, Promise> each_promise() {
  return GENERATE(std::make_pair("a flag follows its data", flag_follows_data),
                  std::make_pair("a write's last byte lands last", last_byte_lands_last),
                  std::make_pair("the last write to an address wins", last_write_wins),
                  std::make_pair("a read sees the writes before it", read_sees_write));
}

bool kept_once(const Rig& rig, Promise promise) {
  std::ranges::fill(rig.remote, 0);
  return promise(rig);
}

TEST_CASE("RC keeps its promises", "[promises]") {
  const auto [name, promise] = each_promise();
  const Rig rig;
  for (int round = 0; round < 20; ++round) {
    CAPTURE(name, round);
    REQUIRE(kept_once(rig, promise));
  }
}

TEST_CASE("Without rc_ordering, each promise is broken", "[broken_promises]") {
  const auto each = each_promise();
  const Rig rig;
  CHECK_NOTHROW(wait_until([&] { return !kept_once(rig, each.second); }, each.first));
}

}  // namespace
}  // namespace metaroce::test
