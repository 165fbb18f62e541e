// What the software NIC can hold. The provider refuses anything beyond.
#pragma once

#include <cstdint>
#include <cstdio>

#include "shim/metaroce_shim.h"
#include "transport/metaroce/planes.hpp"
#include "transport/metaroce/requester.hpp"

namespace metaroce::nic {

inline constexpr uint32_t max_inline_data = 1024;

inline metaroce_shim_limits limits() {
  constexpr int qps = 60'000;  // Of the 65,536 numbers in a slot, so that some are always at rest.
  constexpr int reads = 255;
  constexpr int segments = 32;
  metaroce_shim_limits limits{
      .size = sizeof limits,
      .max_inline_data = max_inline_data,
      .max_tags = 256,
      .max_planes = protocol::max_planes,
      .clock_khz = 1'000'000,  // A tick is a nanosecond.
      .device = {.max_mr_size = uint64_t{1} << 47,
                 .page_size_cap = ~uint64_t{0xFFF},
                 .vendor_id = 0xFFFFFF,  // No company's.
                 .max_qp = qps,
                 .max_qp_wr = protocol::max_open_messages,
                 .device_cap_flags = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_PORT_ACTIVE_EVENT |
                                     IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN |
                                     IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_MEM_WINDOW |
                                     IBV_DEVICE_MEM_MGT_EXTENSIONS | IBV_DEVICE_MEM_WINDOW_TYPE_2B,
                 .max_sge = segments,
                 .max_sge_rd = segments,
                 .max_cq = 1 << 17,
                 .max_cqe = 1 << 22,
                 .max_mr = 1 << 18,
                 .max_pd = 1 << 16,
                 .max_qp_rd_atom = reads,
                 .max_res_rd_atom = qps * reads,
                 .max_qp_init_rd_atom = reads,
                 .atomic_cap = IBV_ATOMIC_HCA,  // UCX takes no other value, not even a stronger one.
                 .max_mw = 1 << 16,
                 .max_ah = 1 << 18,
                 .max_srq = 1 << 16,
                 .max_srq_wr = 1 << 15,
                 .max_srq_sge = segments,
                 .local_ca_ack_delay = 8}};
  std::snprintf(limits.device.fw_ver, sizeof limits.device.fw_ver, "%s", METAROCE_VERSION);
  return limits;
}

}  // namespace metaroce::nic
