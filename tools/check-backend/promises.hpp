// What RC promises about memory. Each function tries one promise on a blank buffer, and says if it was kept.
#pragma once

#include <algorithm>
#include <array>

#include "tools/check-backend/fixture.hpp"

namespace metaroce::test::promises {

inline constexpr size_t slots = 16;
inline constexpr size_t slot_size = 8000;

// Programs that poll memory race with the NIC by design.
[[gnu::no_sanitize_thread]] inline bool shows(const Pages& memory, const Pages& expected, size_t start,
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
inline bool watch(const Pair& pair, size_t count, size_t size, const std::function<size_t(size_t)>& flag_of) {
  bool kept = true;
  wait_until(
      [&] {
        for (size_t slot = 0; slot < slots; ++slot) {
          if (shows(pair.remote, pair.local, flag_of(slot), 1)) {
            kept &= shows(pair.remote, pair.local, slot * size, size);
          }
        }
        ibv_wc completion{};
        if (ibv_poll_cq(pair.requester.cq, 1, &completion) == 1) count -= completion.status == IBV_WC_SUCCESS;
        return count == 0;
      },
      "waiting for the writes");
  return kept;
}

inline void copy(const Pair& pair, size_t start, size_t length) {
  pair.requester.post(write(pair.local.sge(length, start)).at(pair.remote, start));
}

inline bool flag_follows_data(const Pair& pair) {
  const auto flag_of = [](size_t slot) { return slots * slot_size + slot * 8; };
  for (size_t slot = 0; slot < slots; ++slot) {
    copy(pair, slot * slot_size, slot_size);
    copy(pair, flag_of(slot), 8);
  }
  return watch(pair, 2 * slots, slot_size, flag_of);
}

inline bool last_byte_lands_last(const Pair& pair) {
  for (size_t slot = 0; slot < slots; ++slot) copy(pair, slot * slot_size, slot_size);
  return watch(pair, slots, slot_size, [](size_t slot) { return (slot + 1) * slot_size - 1; });
}

inline bool first_byte_follows_earlier_writes(const Pair& pair) {
  for (size_t slot = 0; slot < slots; ++slot) copy(pair, slot * slot_size, slot_size);
  return watch(pair, slots, slot_size, [](size_t slot) { return (slot + 1) * slot_size; });
}

inline bool last_write_wins(const Pair& pair) {
  const Pages expected(2 * slot_size);
  for (size_t slot = 0; slot < slots; ++slot) {
    // Each overlaps the others in a different way.
    const size_t start = slot * 1237 % slot_size, length = slot_size - slot * 431;
    pair.requester.post(write(pair.local.sge(length, slot * slot_size)).at(pair.remote, start));
    std::ranges::copy(pair.local.subspan(slot * slot_size, length), expected.data() + start);
  }
  for (size_t slot = 0; slot < slots; ++slot) pair.requester.done();
  return pair.remote.matches(expected, expected.size());
}

inline bool read_sees_write(const Pair& pair) {
  const Buffer back(pair.requester.device.pd, slots * slot_size);
  for (size_t start = 0; start < back.size(); start += slot_size) {
    copy(pair, start, slot_size);
    pair.requester.post(read(back.sge(slot_size, start)).at(pair.remote, start));
  }
  for (size_t request = 0; request < 2 * slots; ++request) pair.requester.done();
  return back.matches(pair.local, back.size());
}

struct Promise {
  bool is_kept_by(const Pair& pair) const {
    std::ranges::fill(pair.remote, 0);
    return attempt(pair);
  }

  const char* name;
  bool (*attempt)(const Pair&);
};

inline constexpr std::array all{
    Promise{"a flag follows its data", flag_follows_data},
    Promise{"a write's last byte lands last", last_byte_lands_last},
    Promise{"a write's first byte follows earlier writes", first_byte_follows_earlier_writes},
    Promise{"the last write to an address wins", last_write_wins},
    Promise{"a read sees the writes before it", read_sees_write}};

}  // namespace metaroce::test::promises
