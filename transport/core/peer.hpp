// What the QPs that send to one remote process know of it together.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "transport/core/time.hpp"
#include "transport/wire/address.hpp"

namespace metaroce::core {

// Which of some planes pass packets.
struct PlaneHealth {
  std::vector<wire::Path> paths;
  std::vector<Time> heard_at = std::vector(paths.size(), Time::min());
  std::vector<uint32_t> timeouts = std::vector(paths.size(), 0U);  // Of all flows, since then.
  uint16_t silent = 0;                                             // One bit for each.
  Time probe_at;                                                   // When the silent ones are next tried.
};

class Peer {
 public:
  // QPs with the same planes share it, so that what one finds serves all.
  std::shared_ptr<PlaneHealth> health_of(std::span<const wire::Path> paths) {
    std::erase_if(healths_, [](const auto& each) { return each.use_count() == 1; });
    const auto known = std::ranges::find_if(
        healths_, [&](const auto& each) { return std::ranges::equal(each->paths, paths); });
    if (known != healths_.end()) return *known;
    return healths_.emplace_back(std::make_shared<PlaneHealth>(PlaneHealth{{paths.begin(), paths.end()}}));
  }

  Time answered_at = Time::min();  // The latest progress of any of them.

 private:
  std::vector<std::shared_ptr<PlaneHealth>> healths_;
};

}  // namespace metaroce::core
