// The port's GIDs. libibverbs reads sysfs for each query, too slowly for a program with thousands of peers.
#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "provider/libibverbs.hpp"

namespace metaroce::provider {

inline constexpr uint8_t only_port = 1;

class GidTable {
 public:
  static constexpr int length = 32;

  // All zeros where there is none.
  ibv_gid at(ibv_context* context, int index) {
    const std::lock_guard lock(mutex_);
    if (stale_.exchange(false)) known_ = {};
    ibv_gid& gid = known_.at(index);
    const bool unknown = gid.global.subnet_prefix == 0 && gid.global.interface_id == 0;
    if (unknown && Libibverbs::of(context->device).query_gid(context, only_port, index, &gid) != 0) gid = {};
    return gid;
  }

  // It never blocks.
  void changed() { stale_ = true; }

 private:
  std::mutex mutex_;
  std::atomic<bool> stale_ = false;
  std::array<ibv_gid, length> known_{};
};

}  // namespace metaroce::provider
