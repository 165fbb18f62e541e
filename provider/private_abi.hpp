// The part of libibverbs' private ABI that a provider needs, as rdma-core 65 has it. No distribution ships
// its header. libibverbs.cpp says how older releases differ.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>

struct verbs_sysfs_dev;

struct verbs_mr {
  ibv_mr mr;
  int type;  // 0: ordinary memory.
  int access;
};

// In verbs_mr::type: libibverbs neither re-registers it nor takes its address for memory.
inline constexpr int verbs_mr_dmabuf = 3;

// ibv_mr_init_attr, which headers have only from release 59 on.
struct verbs_mr_init_attr {
  enum : uint64_t { has_iova = 1 << 0, has_addr = 1 << 1, has_fd = 1 << 2, has_fd_offset = 1 << 3 };

  size_t length;
  int access;
  uint64_t comp_mask;
  uint64_t iova;
  void* addr;
  int fd;
  uint64_t fd_offset;
};

struct verbs_qp {
  ibv_qp_ex qp;
  void* rest[8];  // For what a release has added to ibv_qp_ex, and then a mask.
};

// In that mask: ibv_qp_to_qp_ex accepts the QP.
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
  decltype(&ibv_advise_mr) advise_mr;
  void* alloc_buf;
  decltype(&ibv_alloc_dm) alloc_dm;
  void* alloc_dmah;
  ibv_mw* (*alloc_mw)(ibv_pd*, ibv_mw_type);
  decltype(&ibv_alloc_null_mr) alloc_null_mr;
  decltype(&ibv_alloc_parent_domain) alloc_parent_domain;
  ibv_pd* (*alloc_pd)(ibv_context*);
  decltype(&ibv_alloc_td) alloc_td;
  void (*async_event)(ibv_context*, ibv_async_event*);
  void* attach_counters_point_flow;
  decltype(&ibv_attach_mcast) attach_mcast;
  int (*bind_mw)(ibv_qp*, ibv_mw*, ibv_mw_bind*);
  void* close_xrcd;
  void (*cq_event)(ibv_cq*);
  ibv_ah* (*create_ah)(ibv_pd*, ibv_ah_attr*);
  void* create_comp_cntr;
  decltype(&ibv_create_counters) create_counters;
  ibv_cq* (*create_cq)(ibv_context*, int, ibv_comp_channel*, int);
  ibv_cq_ex* (*create_cq_ex)(ibv_context*, ibv_cq_init_attr_ex*);
  decltype(&ibv_create_flow) create_flow;
  void* create_flow_action_esp;
  ibv_qp* (*create_qp)(ibv_pd*, ibv_qp_init_attr*);
  ibv_qp* (*create_qp_ex)(ibv_context*, ibv_qp_init_attr_ex*);
  decltype(&ibv_create_rwq_ind_table) create_rwq_ind_table;
  ibv_srq* (*create_srq)(ibv_pd*, ibv_srq_init_attr*);
  void* create_srq_ex;
  decltype(&ibv_create_wq) create_wq;
  void* dealloc_dmah;
  int (*dealloc_mw)(ibv_mw*);
  int (*dealloc_pd)(ibv_pd*);
  void* dealloc_td;
  int (*dereg_mr)(verbs_mr*);
  int (*destroy_ah)(ibv_ah*);
  void* destroy_comp_cntr;
  void* destroy_counters;
  int (*destroy_cq)(ibv_cq*);
  void *destroy_flow, *destroy_flow_action;
  int (*destroy_qp)(ibv_qp*);
  void* destroy_rwq_ind_table;
  int (*destroy_srq)(ibv_srq*);
  void* destroy_wq;
  decltype(&ibv_detach_mcast) detach_mcast;
  void* dm_export_dmabuf_fd;
  void* free_buf;
  void (*free_context)(ibv_context*);
  void* free_dm;
  decltype(&ibv_get_srq_num) get_srq_num;
  decltype(&ibv_import_dm) import_dm;
  decltype(&ibv_import_mr) import_mr;
  decltype(&ibv_import_pd) import_pd;
  void *inc_comp_cntr, *inc_err_comp_cntr;
  decltype(&ibv_modify_cq) modify_cq;
  void* modify_flow_action_esp;
  int (*modify_qp)(ibv_qp*, ibv_qp_attr*, int);
  decltype(&ibv_modify_qp_rate_limit) modify_qp_rate_limit;
  int (*modify_srq)(ibv_srq*, ibv_srq_attr*, int);
  void* modify_wq;
  decltype(&ibv_open_qp) open_qp;
  decltype(&ibv_open_xrcd) open_xrcd;
  int (*poll_cq)(ibv_cq*, int, ibv_wc*);
  int (*post_recv)(ibv_qp*, ibv_recv_wr*, ibv_recv_wr**);
  int (*post_send)(ibv_qp*, ibv_send_wr*, ibv_send_wr**);
  decltype(&ibv_post_srq_ops) post_srq_ops;
  int (*post_srq_recv)(ibv_srq*, ibv_recv_wr*, ibv_recv_wr**);
  void *qp_attach_comp_cntr, *query_comp_cntr_caps;
  int (*query_device_ex)(ibv_context*, const ibv_query_device_ex_input*, ibv_device_attr_ex*, size_t);
  decltype(&ibv_query_ece) query_ece;
  int (*query_port)(ibv_context*, uint8_t, ibv_port_attr*);
  void* query_port_speed;
  int (*query_qp)(ibv_qp*, ibv_qp_attr*, int, ibv_qp_init_attr*);
  void* query_qp_data_in_order;  // Null answers "no", which is true: only a write's last bytes land last.
  int (*query_rt_values)(ibv_context*, ibv_values_ex*);
  int (*query_srq)(ibv_srq*, ibv_srq_attr*);
  void* read_comp_cntr;
  void* read_counters;
  void* read_err_comp_cntr;
  void* reg_dm_mr;
  ibv_mr* (*reg_dmabuf_mr)(ibv_pd*, uint64_t offset, size_t, uint64_t iova, int fd, int access);
  ibv_mr* (*reg_mr)(ibv_pd*, void*, size_t, uint64_t, int);
  ibv_mr* (*reg_mr_ex)(ibv_pd*, verbs_mr_init_attr*);
  int (*req_notify_cq)(ibv_cq*, int);
  int (*rereg_mr)(verbs_mr*, int, ibv_pd*, void*, size_t, int);
  int (*resize_cq)(ibv_cq*, int);
  void* set_comp_cntr;
  decltype(&ibv_set_ece) set_ece;
  void* set_err_comp_cntr;
  void *unimport_dm, *unimport_mr, *unimport_pd;
};

static_assert(sizeof(verbs_context_ops) / sizeof(void*) == 93);
