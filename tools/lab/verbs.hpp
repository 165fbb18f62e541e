// Plain verbs, as the programs that measure and soak use them. A call that fails throws.
#pragma once

#include <infiniband/verbs.h>

#include <istream>
#include <memory>
#include <ostream>
#include <stdexcept>

#include "tools/lab/checked.hpp"

namespace metaroce::lab {

inline constexpr unsigned all_access =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

inline void succeed(int error, const char* what) {
  if (error != 0) throw std::system_error(error > 0 ? error : errno, std::generic_category(), what);
}

struct Destroy {
  void operator()(ibv_context* context) const { ibv_close_device(context); }
  void operator()(ibv_pd* pd) const { ibv_dealloc_pd(pd); }
  void operator()(ibv_mr* region) const { ibv_dereg_mr(region); }
  void operator()(ibv_cq* cq) const { ibv_destroy_cq(cq); }
  void operator()(ibv_qp* qp) const { ibv_destroy_qp(qp); }
};
template <class Object>
using Owned = std::unique_ptr<Object, Destroy>;

// What a peer needs to connect to a QP.
struct Contact {
  ibv_gid gid{};
  uint32_t qp = 0;
  uint32_t psn = 0;

  friend std::ostream& operator<<(std::ostream& out, const Contact& contact) {
    const auto& gid = contact.gid.global;
    return out << gid.subnet_prefix << ' ' << gid.interface_id << ' ' << contact.qp << ' ' << contact.psn;
  }
  friend std::istream& operator>>(std::istream& in, Contact& contact) {
    auto& gid = contact.gid.global;
    return in >> gid.subnet_prefix >> gid.interface_id >> contact.qp >> contact.psn;
  }
};

// The host's first device.
class Device {
 public:
  Device() {
    ibv_device** const devices = checked(ibv_get_device_list(nullptr), "ibv_get_device_list");
    if (!devices[0]) throw std::runtime_error("there is no RDMA device");
    context_.reset(checked(ibv_open_device(devices[0]), "ibv_open_device"));
    ibv_free_device_list(devices);
    succeed(ibv_query_port(context(), 1, &port_), "ibv_query_port");
    succeed(ibv_query_gid(context(), 1, 0, &gid_), "ibv_query_gid");
    pd_.reset(checked(ibv_alloc_pd(context()), "ibv_alloc_pd"));
  }

  ibv_context* context() const { return context_.get(); }
  ibv_mtu mtu() const { return port_.active_mtu; }
  Contact contact(const ibv_qp* qp, uint32_t psn = 0) const { return {gid_, qp->qp_num, psn}; }

  Owned<ibv_mr> make_region(void* memory, size_t size) const {
    return Owned<ibv_mr>(checked(ibv_reg_mr(pd_.get(), memory, size, all_access), "ibv_reg_mr"));
  }

  Owned<ibv_cq> make_cq(int depth, ibv_comp_channel* channel = nullptr) const {
    return Owned<ibv_cq>(checked(ibv_create_cq(context(), depth, nullptr, channel, 0), "ibv_create_cq"));
  }

  Owned<ibv_qp> make_qp(ibv_cq* cq, const ibv_qp_cap& cap, ibv_qp_type type = IBV_QPT_RC) const {
    ibv_qp_init_attr wanted{.send_cq = cq, .recv_cq = cq, .cap = cap, .qp_type = type};
    return Owned<ibv_qp>(checked(ibv_create_qp(pd_.get(), &wanted), "ibv_create_qp"));
  }

 private:
  Owned<ibv_context> context_;
  Owned<ibv_pd> pd_;
  ibv_port_attr port_{};
  ibv_gid gid_{};
};

// Takes a QP from RESET to RTS. It bears half a minute without progress.
inline void connect(ibv_qp* qp, const Contact& peer, ibv_mtu mtu, uint32_t psn = 0) {
  ibv_qp_attr attr{.path_mtu = mtu,
                   .rq_psn = peer.psn,
                   .sq_psn = psn,
                   .dest_qp_num = peer.qp,
                   .qp_access_flags = all_access,
                   .ah_attr = {.grh = {.dgid = peer.gid, .hop_limit = 64}, .is_global = 1, .port_num = 1},
                   .max_rd_atomic = 4,
                   .max_dest_rd_atomic = 4,
                   .min_rnr_timer = 12,
                   .port_num = 1,
                   .timeout = 20,
                   .retry_cnt = 7,
                   .rnr_retry = 7};
  const auto move_to = [&](ibv_qp_state state, int mask) {
    attr.qp_state = state;
    succeed(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask), "ibv_modify_qp");
  };
  move_to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  move_to(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  move_to(IBV_QPS_RTS,
          IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

inline ibv_sge part_of(const ibv_mr* region, size_t offset, uint32_t length) {
  return {reinterpret_cast<uintptr_t>(region->addr) + offset, length, region->lkey};
}

inline void post(ibv_qp* qp, ibv_send_wr request) {
  ibv_send_wr* refused = nullptr;
  succeed(ibv_post_send(qp, &request, &refused), "ibv_post_send");
}

inline void post(ibv_qp* qp, ibv_recv_wr request) {
  ibv_recv_wr* refused = nullptr;
  succeed(ibv_post_recv(qp, &request, &refused), "ibv_post_recv");
}

// A signalled Send, Write or Read.
inline void post(ibv_qp* qp, ibv_wr_opcode opcode, ibv_sge part, uint64_t address = 0, uint32_t key = 0) {
  post(qp, ibv_send_wr{.sg_list = &part,
                       .num_sge = 1,
                       .opcode = opcode,
                       .send_flags = IBV_SEND_SIGNALED,
                       .wr = {.rdma = {address, key}}});
}

// Spins for the next completion, which must be a success.
inline ibv_wc await_completion(ibv_cq* cq) {
  ibv_wc completion;
  while (checked(ibv_poll_cq(cq, 1, &completion), "ibv_poll_cq") == 0) continue;
  if (completion.status != IBV_WC_SUCCESS) throw std::runtime_error(ibv_wc_status_str(completion.status));
  return completion;
}

}  // namespace metaroce::lab
