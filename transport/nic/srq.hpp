// A shared receive queue (§3.4.1).
#pragma once

#include <mutex>
#include <optional>
#include <set>

#include "transport/core/ring.hpp"
#include "transport/core/work.hpp"
#include "transport/nic/nic.hpp"

namespace metaroce::nic {

class Srq final : public metaroce_shim_srq {
 public:
  Srq(metaroce_shim_pd& pd, const ibv_srq_attr& attr, void* cookie)
      : metaroce_shim_srq(pd.nic), pd_(pd), cookie_(cookie), attr_{attr.max_wr, attr.max_sge, 0} {}

  const metaroce_shim_pd& pd() const { return pd_; }
  int post(ibv_recv_wr* list, ibv_recv_wr** bad);
  int modify(const ibv_srq_attr& attr, int mask);
  ibv_srq_attr query();

  // Takes the oldest receive if there are at least `needed`. If not, the QP is told when more are posted.
  bool draw(core::ReceiveWork& work, uint32_t needed, uint32_t qp);
  // Returns the size of the oldest receive, if there is one. Takes it only if it holds `length` bytes.
  std::optional<uint64_t> draw_if_fits(core::ReceiveWork& work, uint64_t length);

 private:
  void take_oldest(core::ReceiveWork& work);

  metaroce_shim_pd& pd_;
  void* const cookie_;
  std::mutex mutex_;
  ibv_srq_attr attr_;
  core::Ring<core::ReceiveWork> queue_;
  std::set<uint32_t> starved_;
  uint32_t last_woken_ = 0;
};

}  // namespace metaroce::nic
