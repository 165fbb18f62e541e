/* The shim: the C ABI between the metaroce verbs provider and a MetaRoCE NIC. docs/vendors.md is the guide.
 *
 * A back end is a shared object that defines `metaroce_shim_backend`. It needs this header and the
 * structures of <infiniband/verbs.h>, and links to neither library.
 *
 * The provider owns the verbs objects and checks what verbs itself defines: attribute masks, state
 * transitions, limits at creation, and objects still in use. The back end owns queues, keys and the
 * wire, and checks each work request. Work requests and attributes are libibverbs' own structures,
 * so nothing is translated on the data path, which costs one indirect call for each batch.
 *
 * Every entry is thread-safe and, unless it says otherwise, returns 0 or a positive errno value. One that
 * fails changes nothing. What an argument points to lasts for the call only, unless it is a handle.
 * § numbers are those of the MetaRoCE specification.
 */
#ifndef METAROCE_SHIM_H
#define METAROCE_SHIM_H

#include <infiniband/verbs.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Changes only if back ends that were built before cannot work any more. */
#define METAROCE_SHIM_VERSION 1

/* Within a version, a structure that begins with `size` may gain fields at its end, and zero in such a field
 * means what its absence meant. Whoever allocates the structure sets `size`. The other side asks this before
 * it touches a field that a later header added. */
#define METAROCE_SHIM_HAS(structure, field) \
  ((size_t)((const char*)(&(structure)->field + 1) - (const char*)(structure)) <= (structure)->size)

/* Handles. The back end defines them as it likes. */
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

/* A verbs device is one back end on one network interface, whose addresses are its GIDs. */
struct metaroce_shim_device {
  uint32_t size;
  const char* interface;
  /* Null, or the name of another verbs device on the same interface, which the settings stack this one on. */
  const char* beneath;
};

/* An address vector with its GID index looked up. */
struct metaroce_shim_path {
  union ibv_gid local;  /* All zeros: `remote` joins the pool of remote addresses (§10.8.1). */
  union ibv_gid remote; /* All ones: `local` joins the pool of local addresses. */
  uint8_t traffic_class;
  uint8_t reserved[15]; /* Zeros. */
};

/* Every `ibv_ah` in a work request is the start of one of these. */
struct metaroce_shim_ah {
  struct ibv_ah base;
  struct metaroce_shim_path path;
};

/* What the provider does for a back end. The structure lasts as long as the process. */
struct metaroce_shim_host {
  uint32_t size;

  /* Events. These two may be called from any thread and with locks held: they neither block nor call the back
   * end. Neither may be called for an object once its destruction has returned. */

  /* An armed CQ has a completion. */
  void (*completion)(void* cq_cookie);
  /* `cookie` is that of the CQ, SRQ or QP that `type` concerns, or null for the port. */
  void (*async)(void* nic_cookie, enum ibv_event_type type, void* cookie);

  /* The user's settings, for the step to RTR. Both stop at the first `visit` that does not return 0, and
   * return what it did. */

  /* Visits the planes of a QP that was given only `path`, in the order that both ends number them (§7.5).
   * Without the setting `planes`, that is `path` alone. */
  int (*planes)(const struct metaroce_shim_path* path,
                int (*visit)(void* argument, const struct metaroce_shim_path* plane), void* argument);
  /* Visits each key that the user has set in a congestion profile (§10.2): the one called `name` or, if that
   * is null, the one for the destination `remote`. Values are written as in a METAROCE_ variable.
   * ENOENT: no profile has that name. */
  int (*profile)(const char* name, const union ibv_gid* remote,
                 int (*visit)(void* argument, const char* key, const char* value), void* argument);

  /* Tells the user of something that no error code can, such as a setting that the NIC ignores. A process
   * prints each distinct line once. */
  void (*warn)(const char* line);
};

/* The provider zeroes all but `size`, and the back end fills it in. */
struct metaroce_shim_limits {
  uint32_t size;
  uint32_t max_inline_data;
  uint32_t max_tags;             /* Of one QP, tag 0 included. */
  uint32_t max_planes;           /* Address pairs of one QP. */
  uint64_t clock_khz;            /* Of `read_clock`. 0: completions have no timestamps. */
  struct ibv_device_attr device; /* All but the GUIDs and the numbers of ports and P_Keys. */
};

struct metaroce_shim_region {
  uint32_t size;
  unsigned access; /* enum ibv_access_flags */
  struct metaroce_shim_pd* pd;
  void* address; /* Null for a dma-buf. */
  size_t length;
  uint64_t iova; /* What work requests call the first byte. */
};

struct metaroce_shim_keys {
  uint32_t lkey; /* No other region of the NIC has it. */
  uint32_t rkey;
};

struct metaroce_shim_qp_init {
  uint32_t size;
  enum ibv_qp_type type; /* RC, DRIVER or UD. EOPNOTSUPP refuses one. */
  void* cookie;
  struct metaroce_shim_pd* pd;
  struct metaroce_shim_cq* send_cq;
  struct metaroce_shim_cq* recv_cq;
  struct metaroce_shim_srq* srq; /* or null */
  struct ibv_qp_cap cap;         /* The QP holds at least this. */
  int signal_all;
  /* Not 0: add a tag to an existing QP, as tag << 24 | QP number (§10.6.1). */
  uint32_t source_qpn;
};

struct metaroce_shim_ops {
  uint32_t version; /* METAROCE_SHIM_VERSION */
  uint32_t size;
  const char* name; /* Up to 31 lower-case letters and digits. */

  /* ---- Every back end has the entries from here to `post_recv`. ---- */

  /* 0: the back end drives this interface. It is asked once for each, in any program that lists the devices,
   * from within libibverbs. So it must be quick, and must not call libibverbs. */
  int (*probe)(const struct metaroce_shim_device* device);
  /* A process may open a device many times. On failure `message` gets one line with the cause and the cure.
   */
  int (*open)(const struct metaroce_shim_device* device, const struct metaroce_shim_host* host, void* cookie,
              struct metaroce_shim_nic** nic, char* message, size_t message_size);
  /* Also destroys whatever was made on the NIC and still exists. */
  void (*close)(struct metaroce_shim_nic* nic);
  void (*query_limits)(struct metaroce_shim_nic* nic, struct metaroce_shim_limits* limits);
  /* All but the lengths of the GID and P_Key tables. The structure differs between releases of libibverbs, so
   * write no more than `size` bytes. */
  int (*query_port)(struct metaroce_shim_nic* nic, struct ibv_port_attr* port, size_t size);

  int (*alloc_pd)(struct metaroce_shim_nic* nic, struct metaroce_shim_pd** pd);
  void (*free_pd)(struct metaroce_shim_pd* pd);

  /* EFAULT: the range is not mapped with that access. */
  int (*register_region)(const struct metaroce_shim_region* region, struct metaroce_shim_keys* keys);
  /* Its memory is not touched afterwards. EBUSY: a window is bound to it. */
  int (*free_region)(struct metaroce_shim_pd* pd, uint32_t lkey);

  /* The CQ holds at least `depth`. */
  int (*create_cq)(struct metaroce_shim_nic* nic, uint32_t depth, int timestamps, void* cookie,
                   struct metaroce_shim_cq** cq);
  void (*destroy_cq)(struct metaroce_shim_cq* cq);
  /* Returns how many were taken, or a negative errno value: -EOVERFLOW once an overrun CQ is empty.
   * `timestamps` may be null, and need be filled only by a CQ that was made with them. */
  int (*poll_cq)(struct metaroce_shim_cq* cq, int count, struct ibv_wc* completions, uint64_t* timestamps);
  /* Asks for one call of the host's `completion`, for the next completion. */
  void (*arm_cq)(struct metaroce_shim_cq* cq, int solicited_only);

  /* An RC QP keeps RC's promises about memory; a DRIVER QP need not (§10.1).
   * For a tag, EINVAL: no such QP on this NIC, another PD or type, or not in RESET. EEXIST: it exists. */
  int (*create_qp)(const struct metaroce_shim_qp_init* init, struct metaroce_shim_qp** qp, uint32_t* number);
  /* A change of state moves every tag of the QP, but ERR and RESET asked of a tag other than 0 move
   * that tag alone. `path` accompanies IBV_QP_AV, and is appended to the QP's planes (§10.8). */
  int (*modify_qp)(struct metaroce_shim_qp* qp, const struct ibv_qp_attr* attr, int mask,
                   const struct metaroce_shim_path* path);
  /* Fills the state and every attribute that `modify_qp` was given since RESET. */
  void (*query_qp)(struct metaroce_shim_qp* qp, struct ibv_qp_attr* attr);
  /* Its completions that were not yet polled are discarded. */
  void (*destroy_qp)(struct metaroce_shim_qp* qp);
  /* As ibv_post_send and ibv_post_recv. A bind names its window and region by their `rkey` and `lkey`. */
  int (*post_send)(struct metaroce_shim_qp* qp, struct ibv_send_wr* list, struct ibv_send_wr** bad);
  int (*post_recv)(struct metaroce_shim_qp* qp, struct ibv_recv_wr* list, unsigned flags,
                   struct ibv_recv_wr** bad);

  /* ---- The rest may be null, or lie beyond `size`. The verb then fails with EOPNOTSUPP. Entries that no
   * blank line parts come together or not at all. ---- */

  /* For ibv_wr_complete: as `post_send`, but posts the whole list or none of it. */
  int (*post_send_all)(struct metaroce_shim_qp* qp, struct ibv_send_wr* list);

  /* The region is `offset` bytes into the dma-buf `fd`, which the program may close afterwards. A NIC that
   * has no dma-bufs says EOPNOTSUPP before it looks at `fd`: NCCL asks with -1. */
  int (*register_dmabuf)(const struct metaroce_shim_region* region, int fd, uint64_t offset,
                         struct metaroce_shim_keys* keys);

  /* Gives `keys` another region, and may change them. EBUSY: a window is bound to it. */
  int (*reregister_region)(const struct metaroce_shim_region* region, struct metaroce_shim_keys* keys);

  /* Binds and invalidations are work requests. The low byte of a window's key varies, and the rest names it.
   */
  int (*alloc_window)(struct metaroce_shim_pd* pd, enum ibv_mw_type type, uint32_t* rkey);
  int (*free_window)(struct metaroce_shim_pd* pd, uint32_t rkey);

  /* EINVAL: it holds more completions than that. */
  int (*resize_cq)(struct metaroce_shim_cq* cq, uint32_t depth);

  /* The clock of completion timestamps. */
  uint64_t (*read_clock)(struct metaroce_shim_nic* nic);

  int (*create_srq)(struct metaroce_shim_pd* pd, const struct ibv_srq_attr* attr, void* cookie,
                    struct metaroce_shim_srq** srq);
  int (*modify_srq)(struct metaroce_shim_srq* srq, const struct ibv_srq_attr* attr, int mask);
  void (*query_srq)(struct metaroce_shim_srq* srq, struct ibv_srq_attr* attr);
  void (*destroy_srq)(struct metaroce_shim_srq* srq);
  int (*post_srq_recv)(struct metaroce_shim_srq* srq, struct ibv_recv_wr* list, struct ibv_recv_wr** bad);

  /* Before RTR: sets one key of the QP's profile, or with the key "profile" chooses one by name (§10.2).
   * EINVAL: a bad key or value, which `message` explains. EBUSY: too late. */
  int (*set_qp_option)(struct metaroce_shim_qp* qp, const char* key, const char* value, char* message,
                       size_t message_size);

  /* Before RTR: lets either queue of this tag complete out of order (§3.3.2). */
  int (*set_unordered)(struct metaroce_shim_qp* qp, int sends, int receives);

  /* Stops or resumes sending from a local address; it still receives (§7.5.1). */
  int (*drain)(struct metaroce_shim_nic* nic, const union ibv_gid* local, int drained);

  /* A service is a number with its top bit set that stands for a UD QP on this host, whichever process
   * and interface it belongs to: datagrams with it as `remote_qpn` reach that QP. A datagram for a
   * service that nobody has bound comes back to its sender, with the service as `src_qp`. rdma_cm needs them.
   * EADDRINUSE: another QP has it. */
  int (*bind_service)(struct metaroce_shim_qp* qp, uint32_t service);
  void (*unbind_service)(struct metaroce_shim_qp* qp, uint32_t service);

  /* The device's counters (§9.1), which become files in sysfs: those whose names begin with "port_" in
   * `counters`, the others in `hw_counters`. The process need not have opened the device. */
  void (*list_counters)(const struct metaroce_shim_device* device,
                        void (*visit)(void* argument, const char* name), void* argument);
  int (*read_counter)(const struct metaroce_shim_device* device, const char* name, uint64_t* value);
};

/* What a back end exports. `version` is the provider's, for a back end that can serve several. The result
 * lasts as long as the process, since a back end is never unloaded. */
__attribute__((visibility("default"))) const struct metaroce_shim_ops* metaroce_shim_backend(
    uint32_t version);

#ifdef __cplusplus
}
#endif

#endif
