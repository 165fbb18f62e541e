// The part of libibverbs' private ABI that a provider needs, for rdma-core 39 to 65. No distribution ships
// its header. The build defines METAROCE_RDMA_CORE, the release, and METAROCE_PABI, the ABI's number.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>

extern "C" {

struct verbs_sysfs_dev;

struct verbs_mr {
  ibv_mr mr;
  int type;  // 0: ordinary memory.
  int access;
};

// In verbs_mr::type: libibverbs neither re-registers it nor takes its address for memory.
inline constexpr int verbs_mr_dmabuf = 3;

struct verbs_qp {
  ibv_qp_ex qp;
  uint32_t comp_mask;
  void* xrcd;
};

// In verbs_qp::comp_mask: ibv_qp_to_qp_ex accepts the QP.
inline constexpr uint32_t verbs_qp_extended = 1 << 1;

struct verbs_match_ent {
  void* driver_data;
  union {
    const char* modalias;
    uint64_t driver_id;
  };
  uint16_t vendor;
  uint16_t device;
  uint8_t kind;  // 0 ends a table.
};

// A shell pattern, which is also tried on "rdma_device:N" followed by the device's name.
inline constexpr uint8_t verbs_match_modalias = 2;

struct verbs_device {
  ibv_device device;
  const struct verbs_device_ops* ops;
  int references;
  void* list[2];
  verbs_sysfs_dev* sysfs;
  // Without this bit, libibverbs takes IBV_ACCESS_RELAXED_ORDERING out of every registration.
  uint64_t core_support = IB_UVERBS_CORE_SUPPORT_OPTIONAL_MR_ACCESS;
};

struct verbs_device_ops {
  const char* name;
  uint32_t match_min_abi_version;
  uint32_t match_max_abi_version;
  const verbs_match_ent* match_table;
  void* static_providers;
  void* match_device;
  // Owns the descriptor, also when it fails.
  verbs_context* (*alloc_context)(ibv_device*, int command_fd, void* private_data);
  void* import_context;
  verbs_device* (*alloc_device)(verbs_sysfs_dev*);
  void (*uninit_device)(verbs_device*);
};

// Sorted by name, so a release inserts its entries in the middle. Those without a type stay null, and
// libibverbs answers them with EOPNOTSUPP.
struct verbs_context_ops {
  void* advise_mr;
#if METAROCE_RDMA_CORE >= 64
  void* alloc_buf;
#endif
  void* alloc_dm;
#if METAROCE_RDMA_CORE >= 59
  void* alloc_dmah;
#endif
  ibv_mw* (*alloc_mw)(ibv_pd*, ibv_mw_type);
  void *alloc_null_mr, *alloc_parent_domain;
  ibv_pd* (*alloc_pd)(ibv_context*);
  void* alloc_td;
  void (*async_event)(ibv_context*, ibv_async_event*);
  void *attach_counters_point_flow, *attach_mcast;
  int (*bind_mw)(ibv_qp*, ibv_mw*, ibv_mw_bind*);
  void* close_xrcd;
  void (*cq_event)(ibv_cq*);
  ibv_ah* (*create_ah)(ibv_pd*, ibv_ah_attr*);
#if METAROCE_RDMA_CORE >= 65
  void* create_comp_cntr;
#endif
  void* create_counters;
  ibv_cq* (*create_cq)(ibv_context*, int, ibv_comp_channel*, int);
  ibv_cq_ex* (*create_cq_ex)(ibv_context*, ibv_cq_init_attr_ex*);
  void *create_flow, *create_flow_action_esp;
  ibv_qp* (*create_qp)(ibv_pd*, ibv_qp_init_attr*);
  ibv_qp* (*create_qp_ex)(ibv_context*, ibv_qp_init_attr_ex*);
  void* create_rwq_ind_table;
  ibv_srq* (*create_srq)(ibv_pd*, ibv_srq_init_attr*);
  void *create_srq_ex, *create_wq;
#if METAROCE_RDMA_CORE >= 59
  void* dealloc_dmah;
#endif
  int (*dealloc_mw)(ibv_mw*);
  int (*dealloc_pd)(ibv_pd*);
  void* dealloc_td;
  int (*dereg_mr)(verbs_mr*);
  int (*destroy_ah)(ibv_ah*);
#if METAROCE_RDMA_CORE >= 65
  void* destroy_comp_cntr;
#endif
  void* destroy_counters;
  int (*destroy_cq)(ibv_cq*);
  void *destroy_flow, *destroy_flow_action;
  int (*destroy_qp)(ibv_qp*);
  void* destroy_rwq_ind_table;
  int (*destroy_srq)(ibv_srq*);
  void *destroy_wq, *detach_mcast;
#if METAROCE_RDMA_CORE >= 62
  void* dm_export_dmabuf_fd;
#endif
#if METAROCE_RDMA_CORE >= 64
  void* free_buf;
#endif
  void (*free_context)(ibv_context*);
  void *free_dm, *get_srq_num, *import_dm, *import_mr, *import_pd;
#if METAROCE_RDMA_CORE >= 65
  void *inc_comp_cntr, *inc_err_comp_cntr;
#endif
  void *modify_cq, *modify_flow_action_esp;
  int (*modify_qp)(ibv_qp*, ibv_qp_attr*, int);
  void* modify_qp_rate_limit;
  int (*modify_srq)(ibv_srq*, ibv_srq_attr*, int);
  void *modify_wq, *open_qp, *open_xrcd;
  int (*poll_cq)(ibv_cq*, int, ibv_wc*);
  int (*post_recv)(ibv_qp*, ibv_recv_wr*, ibv_recv_wr**);
  int (*post_send)(ibv_qp*, ibv_send_wr*, ibv_send_wr**);
  void* post_srq_ops;
  int (*post_srq_recv)(ibv_srq*, ibv_recv_wr*, ibv_recv_wr**);
#if METAROCE_RDMA_CORE >= 65
  void *qp_attach_comp_cntr, *query_comp_cntr_caps;
#endif
  int (*query_device_ex)(ibv_context*, const ibv_query_device_ex_input*, ibv_device_attr_ex*, size_t);
  void* query_ece;
  int (*query_port)(ibv_context*, uint8_t, ibv_port_attr*);
#if METAROCE_RDMA_CORE >= 62
  void* query_port_speed;
#endif
  int (*query_qp)(ibv_qp*, ibv_qp_attr*, int, ibv_qp_init_attr*);
  void* query_qp_data_in_order;  // Null answers "no", which is true: only a write's last bytes land last.
  int (*query_rt_values)(ibv_context*, ibv_values_ex*);
  int (*query_srq)(ibv_srq*, ibv_srq_attr*);
#if METAROCE_RDMA_CORE >= 65
  void* read_comp_cntr;
#endif
  void* read_counters;
#if METAROCE_RDMA_CORE >= 65
  void* read_err_comp_cntr;
#endif
  void* reg_dm_mr;
  ibv_mr* (*reg_dmabuf_mr)(ibv_pd*, uint64_t offset, size_t, uint64_t iova, int fd, int access);
  ibv_mr* (*reg_mr)(ibv_pd*, void*, size_t, uint64_t, int);
#if METAROCE_RDMA_CORE >= 59
  ibv_mr* (*reg_mr_ex)(ibv_pd*, ibv_mr_init_attr*);
#endif
  int (*req_notify_cq)(ibv_cq*, int);
  int (*rereg_mr)(verbs_mr*, int, ibv_pd*, void*, size_t, int);
  int (*resize_cq)(ibv_cq*, int);
#if METAROCE_RDMA_CORE >= 65
  void* set_comp_cntr;
#endif
  void* set_ece;
#if METAROCE_RDMA_CORE >= 65
  void* set_err_comp_cntr;
#endif
  void *unimport_dm, *unimport_mr, *unimport_pd;
};

static_assert(sizeof(verbs_context_ops) / sizeof(void*) == (METAROCE_RDMA_CORE >= 65   ? 93
                                                            : METAROCE_RDMA_CORE >= 64 ? 83
                                                            : METAROCE_RDMA_CORE >= 62 ? 81
                                                            : METAROCE_RDMA_CORE >= 59 ? 79
                                                                                       : 76));

// The symbol's name ends in the ABI's number.
void verbs_register_driver(const verbs_device_ops*) __asm__("verbs_register_driver_" METAROCE_PABI);

// Returns `size` zeroed bytes from malloc, with a verbs_context at `offset`. Closes the descriptor on
// failure. NOLINTNEXTLINE(bugprone-reserved-identifier)
void* _verbs_init_and_alloc_context(ibv_device*, int command_fd, size_t size, verbs_context* offset,
                                    uint32_t driver_id);
// Takes over the entries that are not null.
void verbs_set_ops(verbs_context*, const verbs_context_ops*);
// Closes the context's `cmd_fd` and `async_fd`.
void verbs_uninit_context(verbs_context*);
}
