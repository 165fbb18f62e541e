// A send queue of ours on one of the NIC's: each request becomes one or two, and completes as one.
#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "backends/verbs/fences.hpp"

namespace metaroce::verbs {

// Completes `attr` and makes the QP, or with `source_qpn` a tag (§10.1, §10.6.1).
ibv_qp* create_driver_qp(ibv_qp_init_attr_ex attr, ibv_pd* pd, uint32_t source_qpn);

class SendQueue {
 public:
  static constexpr int max_depth = 1 << 19;

  SendQueue(ibv_qp* qp, const ibv_qp_cap& cap, bool signal_all);

  int post(ibv_send_wr* list, ibv_send_wr** bad, bool all_or_none);

  // Whether a completion of the NIC's is that of a send queue.
  static bool is_send(const ibv_wc& completion);
  // Makes it the program's. False if the program must not see it.
  bool translate(ibv_wc& completion);

  void set_strict(bool is_strict);
  // Forgets every request.
  void reset();

 private:
  struct Slot {
    uint64_t id;
    uint32_t length;
  };

  int check(const ibv_send_wr& request, uint32_t ahead) const;
  void stage(const ibv_send_wr& request, uint32_t slot);
  void narrow(ibv_send_wr& write, uint64_t begin, uint64_t end);

  ibv_qp* const qp_;
  const ibv_qp_cap cap_;
  const unsigned forced_flags_;

  std::mutex mutex_;
  bool is_strict_ = false;
  Fences fences_;
  std::vector<Slot> slots_;  // A ring.
  uint32_t oldest_ = 0, used_ = 0;
  uint64_t mark_ = 0;
  std::optional<ibv_wc> failed_body_;

  // The list for the NIC.
  std::vector<ibv_send_wr> staged_;
  std::vector<ibv_sge> segments_;
};

}  // namespace metaroce::verbs
