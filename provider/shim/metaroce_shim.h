/* The shim: one C ABI between the verbs provider and a MetaRoCE NIC.
 *
 * The provider owns the verbs objects and checks what verbs itself defines: attribute masks, state
 * transitions, limits at creation, and objects still in use. The back end owns queues, keys and the
 * wire, and checks each work request. Work requests and attributes are libibverbs' own structures,
 * so nothing is translated on the data path, which costs one indirect call for each batch.
 *
 * Every entry is thread-safe and, unless it says otherwise, returns 0 or a positive errno value.
 */
#ifndef METAROCE_SHIM_H
#define METAROCE_SHIM_H

#include <infiniband/verbs.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define METAROCE_SHIM_VERSION 1

struct metaroce_shim_nic;
struct metaroce_shim_pd;
struct metaroce_shim_cq;
struct metaroce_shim_srq;
struct metaroce_shim_qp;

enum {
  /* In `send_flags` and in the flags of `post_recv`: on a queue that completes out of order, this
   * request still waits for those before it (§3.3.3). */
  METAROCE_SHIM_COMPLETION_FENCE = 1 << 30,
  /* The value of `path_mtu` for 8192 bytes (§10.5). */
  METAROCE_SHIM_MTU_8192 = 6,
};

/* How a back end reports. It may call these from any thread and with its locks held, so they must
 * neither block nor call the shim. None is called for an object once its destruction has returned. */
struct metaroce_shim_events {
  /* An armed CQ has a completion. */
  void (*completion)(void* cq_cookie);
  /* `cookie` is that of the CQ, SRQ or QP that `type` concerns, or null for the port. */
  void (*async)(void* nic_cookie, enum ibv_event_type type, void* cookie);
};

struct metaroce_shim_limits {
  struct ibv_device_attr device; /* All but the GUIDs, which the provider knows. */
  uint32_t max_inline_data;
  uint32_t max_tags;
  uint32_t max_planes;
};

/* An address vector with its GID index looked up. */
struct metaroce_shim_path {
  union ibv_gid local;  /* All zeros: `remote` joins the pool of remote addresses (§10.8.1). */
  union ibv_gid remote; /* All ones: `local` joins the pool of local addresses. */
  uint8_t traffic_class;
};

/* Every `ibv_ah` in a work request is the start of one of these. */
struct metaroce_shim_ah {
  struct ibv_ah base;
  struct metaroce_shim_path path;
};

struct metaroce_shim_region {
  struct metaroce_shim_pd* pd;
  void* address;
  size_t length;
  uint64_t iova;
  unsigned access; /* enum ibv_access_flags */
};

struct metaroce_shim_qp_init {
  void* cookie;
  enum ibv_qp_type type; /* RC, DRIVER or UD */
  struct metaroce_shim_pd* pd;
  struct metaroce_shim_cq* send_cq;
  struct metaroce_shim_cq* recv_cq;
  struct metaroce_shim_srq* srq; /* or null */
  struct ibv_qp_cap cap;
  int signal_all;
  /* Not 0: add a tag to an existing QP, as tag << 24 | QP number (§10.6.1). */
  uint32_t source_qpn;
};

struct metaroce_shim_ops {
  uint32_t version; /* METAROCE_SHIM_VERSION */
  uint32_t size;    /* Of this structure, which only grows at its end. */
  const char* name;

  /* On failure `message` gets one line that names the cause and the cure. */
  int (*open)(const char* interface, const struct metaroce_shim_events* events, void* cookie,
              struct metaroce_shim_nic** nic, char* message, size_t message_size);
  /* Also destroys whatever was made on the NIC and still exists. */
  void (*close)(struct metaroce_shim_nic* nic);
  void (*query_limits)(struct metaroce_shim_nic* nic, struct metaroce_shim_limits* limits);
  /* All but the lengths of the GID and P_Key tables. */
  int (*query_port)(struct metaroce_shim_nic* nic, struct ibv_port_attr* port);
  /* The clock of completion timestamps, in nanoseconds. */
  uint64_t (*read_clock)(struct metaroce_shim_nic* nic);
  /* Stops or resumes sending from a local address; it still receives (§7.5.1). */
  int (*drain)(struct metaroce_shim_nic* nic, const union ibv_gid* local, int drained);

  int (*alloc_pd)(struct metaroce_shim_nic* nic, struct metaroce_shim_pd** pd);
  void (*free_pd)(struct metaroce_shim_pd* pd);

  /* One key serves as both lkey and rkey. EFAULT: the range is not mapped with that access. */
  int (*register_region)(const struct metaroce_shim_region* region, uint32_t* key);
  /* Gives the key another region, or changes nothing. EBUSY: a window is bound to it. */
  int (*reregister_region)(uint32_t key, const struct metaroce_shim_region* region);
  /* Binds and invalidations are work requests; they name a window by its key, whose low byte varies. */
  int (*alloc_window)(struct metaroce_shim_pd* pd, enum ibv_mw_type type, uint32_t* key);
  /* Ends a region or a window; its memory is not touched afterwards. EBUSY: a window is bound to it. */
  int (*free_key)(struct metaroce_shim_pd* pd, uint32_t key);

  int (*create_cq)(struct metaroce_shim_nic* nic, uint32_t depth, int timestamps, void* cookie,
                   struct metaroce_shim_cq** cq);
  /* EINVAL: it holds more completions than that. */
  int (*resize_cq)(struct metaroce_shim_cq* cq, uint32_t depth);
  void (*destroy_cq)(struct metaroce_shim_cq* cq);
  /* Returns how many were taken, or -EOVERFLOW once an overrun CQ is empty. `timestamps` may be null. */
  int (*poll_cq)(struct metaroce_shim_cq* cq, int count, struct ibv_wc* completions, uint64_t* timestamps);
  void (*arm_cq)(struct metaroce_shim_cq* cq, int solicited_only);

  int (*create_srq)(struct metaroce_shim_pd* pd, const struct ibv_srq_attr* attr, void* cookie,
                    struct metaroce_shim_srq** srq);
  int (*modify_srq)(struct metaroce_shim_srq* srq, const struct ibv_srq_attr* attr, int mask);
  void (*query_srq)(struct metaroce_shim_srq* srq, struct ibv_srq_attr* attr);
  void (*destroy_srq)(struct metaroce_shim_srq* srq);
  int (*post_srq_recv)(struct metaroce_shim_srq* srq, struct ibv_recv_wr* list, struct ibv_recv_wr** bad);

  /* For a tag, EINVAL: no such QP on this NIC, another PD or type, or not in RESET. EEXIST: it exists. */
  int (*create_qp)(const struct metaroce_shim_qp_init* init, struct metaroce_shim_qp** qp, uint32_t* number);
  /* A change of state moves every tag of the QP, but ERR and RESET asked of a tag other than 0 move
   * that tag alone. `path` accompanies IBV_QP_AV, and is appended to the QP's planes. */
  int (*modify_qp)(struct metaroce_shim_qp* qp, const struct ibv_qp_attr* attr, int mask,
                   const struct metaroce_shim_path* path);
  /* Fills the state and every attribute that `modify_qp` was given. */
  void (*query_qp)(struct metaroce_shim_qp* qp, struct ibv_qp_attr* attr);
  /* Its completions that were not yet polled are discarded. */
  void (*destroy_qp)(struct metaroce_shim_qp* qp);
  int (*post_send)(struct metaroce_shim_qp* qp, struct ibv_send_wr* list, struct ibv_send_wr** bad);
  /* As `post_send`, but posts the whole list or none of it. */
  int (*post_send_all)(struct metaroce_shim_qp* qp, struct ibv_send_wr* list);
  int (*post_recv)(struct metaroce_shim_qp* qp, struct ibv_recv_wr* list, unsigned flags,
                   struct ibv_recv_wr** bad);

  /* Before RTR: sets one key of the QP's profile, or with the key "profile" chooses one by name (§10.2).
   * EINVAL: a bad key or value, which `message` explains. EBUSY: too late. */
  int (*set_qp_option)(struct metaroce_shim_qp* qp, const char* key, const char* value, char* message,
                       size_t message_size);
  /* Before RTR: lets either queue of this tag complete out of order (§3.3.2). */
  int (*set_unordered)(struct metaroce_shim_qp* qp, int sends, int receives);

  /* A service is a number with its top bit set that stands for a UD QP on this host, whichever process
   * and interface it belongs to: datagrams with it as `remote_qpn` reach that QP. A datagram for a
   * service that nobody has bound comes back to its sender, with the service as `src_qp`.
   * EADDRINUSE: another QP has it. */
  int (*bind_service)(struct metaroce_shim_qp* qp, uint32_t service);
  void (*unbind_service)(struct metaroce_shim_qp* qp, uint32_t service);
};

/* The software NIC. */
const struct metaroce_shim_ops* metaroce_shim_software(void);

#ifdef __cplusplus
}
#endif

#endif
