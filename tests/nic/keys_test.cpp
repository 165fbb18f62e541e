// Keys that are revoked while other threads use them.
#include "transport/nic/keys.hpp"

#include <functional>
#include <future>

#include "tests/support/catch.hpp"
#include "transport/nic/nic.hpp"

namespace metaroce::nic {
namespace {

using namespace std::chrono_literals;

struct Table {
  metaroce_shim_region region(unsigned access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                                IBV_ACCESS_MW_BIND) {
    return {sizeof(metaroce_shim_region), access, &pd, memory.data(), memory.size(), 0};
  }
  uint32_t bound_window(ibv_mw_type type) {
    const uint32_t window = keys.add_window(&pd, type);
    REQUIRE(keys.bind(asker, {window, window, region_key, IBV_ACCESS_REMOTE_WRITE, 0, memory.size()}));
    return window;
  }
  KeyedRange whole(uint32_t key, unsigned worker = 0) const {
    return {{asker.pd, asker.qp, worker}, key, core::Access::remote_write, 0, memory.size()};
  }
  bool opens(uint32_t key) { return keys.with_memory(whole(key), {}, std::identity()) == memory.data(); }

  metaroce_shim_nic nic;
  metaroce_shim_pd pd{nic};
  const Asker asker{&pd, 7};
  std::array<std::byte, 64> memory{};
  Keys keys;
  const uint32_t region_key = keys.add_region(region());
};

TEST_CASE("A revocation waits for the access in progress, and stops no other") {
  enum Way { deregister, reregister, close, free_window, rebind, invalidate };
  const Way way = GENERATE(deregister, reregister, close, free_window, rebind, invalidate);
  CAPTURE(way);
  Table table;
  Keys& keys = table.keys;
  const uint32_t key =
      way <= close ? table.region_key : table.bound_window(way == invalidate ? IBV_MW_TYPE_2 : IBV_MW_TYPE_1);
  metaroce_shim_nic other_nic;
  metaroce_shim_pd other_pd(other_nic);
  metaroce_shim_region other = table.region();
  other.pd = &other_pd;
  KeyedRange bystander = table.whole(keys.add_region(other));
  bystander.asker.pd = &other_pd;

  std::promise<bool> has_begun;
  std::promise<void> may_end;
  [[maybe_unused]] const auto access = std::async(std::launch::async, [&] {
    keys.with_memory(table.whole(key, 1), {}, [&](const std::byte* memory) {
      has_begun.set_value(memory != nullptr);
      may_end.get_future().wait();
    });
  });
  CHECK(has_begun.get_future().get());
  auto revocation = std::async(std::launch::async, [&] {
    if (way == reregister) return keys.replace_region(key, table.region(0)) == 0;
    if (way == rebind) return keys.bind(table.asker, {key, key + 1});
    if (way == invalidate) return keys.invalidate(table.asker, key);
    if (way == close) keys.remove_all(table.nic);
    return way == close || keys.remove(key) == 0;
  });

  while (table.opens(key)) std::this_thread::yield();
  CHECK(keys.with_memory(bystander, {}, std::identity()) != nullptr);
  CHECK(revocation.wait_for(20ms) == std::future_status::timeout);
  may_end.set_value();
  CHECK(revocation.get());
}

TEST_CASE("Only a region that asks for it is relaxed, and never its windows") {
  Table table;
  Keys& keys = table.keys;
  const uint32_t key = keys.add_region(table.region(IBV_ACCESS_MW_BIND | IBV_ACCESS_RELAXED_ORDERING));
  const uint32_t window = keys.add_window(&table.pd, IBV_MW_TYPE_1);
  REQUIRE(keys.bind(table.asker, {window, window, key, IBV_ACCESS_RELAXED_ORDERING, 0, 1}));
  CHECK(keys.is_relaxed(table.asker, key));
  for (const uint32_t other : {key ^ 1, window, table.region_key, 0U})
    CHECK(!keys.is_relaxed(table.asker, other));
}

TEST_CASE("A key works throughout, while others come and go and the table grows") {
  Table table;
  const uint32_t window = table.bound_window(IBV_MW_TYPE_1);
  std::atomic<bool> is_over = false;
  const auto use = [&] {
    bool works = true;
    while (works && !is_over) works = table.opens(table.region_key) && table.opens(window);
    return works;
  };
  auto user = std::async(std::launch::async, use);
  std::vector<uint32_t> others(5000);
  for (uint32_t& key : others) key = table.keys.add_region(table.region());
  for (size_t i = 0; i < others.size(); i += 50) CHECK(table.keys.remove(others[i]) == 0);
  is_over = true;
  CHECK(user.get());
  for (size_t i = 0; i < others.size(); ++i) REQUIRE(table.opens(others[i]) == (i % 50 != 0));
}

}  // namespace
}  // namespace metaroce::nic
