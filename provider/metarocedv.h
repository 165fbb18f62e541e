/* MetaRoCE direct verbs: what the protocol offers and verbs cannot say. Link with -lmetaroce.
 *
 * Each call has a manual page in provider/man. Those that return int return 0 or an errno value, which is
 * EOPNOTSUPP for an object of another provider. All are thread-safe.
 */
#ifndef METAROCEDV_H
#define METAROCEDV_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The `path_mtu` of 8192 bytes (§10.5). */
#define METAROCEDV_MTU_8192 ((enum ibv_mtu)6)

/* Read with immediate: its work request, and the receive that it completes at the responder (§10.7). */
#define METAROCEDV_WR_RDMA_READ_WITH_IMM IBV_WR_DRIVER1
#define METAROCEDV_WC_RECV_RDMA_READ_WITH_IMM IBV_WC_DRIVER1

/* The `source_qpn` that adds a tag to a QP, which becomes the `qp_num` of that tag (§10.6.1). */
#define METAROCEDV_TAG_QPN(qp_num, tag) ((uint32_t)(tag) << 24 | (0xffffffu & (qp_num)))

/* In `send_flags`, `wr_flags` and the flags of metarocedv_post_recv: on a queue that completes out of
 * order, this request still completes after those before it (§3.3.3). */
#define METAROCEDV_COMPLETION_FENCE (1u << 30)

enum metarocedv_completion_order {
  METAROCEDV_UNORDERED_SENDS = 1 << 0,
  METAROCEDV_UNORDERED_RECEIVES = 1 << 1,
};

struct metarocedv_device_attr {
  uint32_t max_tags;        /* Of one QP, tag 0 included. */
  uint32_t max_planes;      /* Address pairs of one QP. */
  uint32_t max_inline_data; /* The most that `ibv_qp_cap` may ask for. */
};

#pragma GCC visibility push(default)

bool metarocedv_is_supported(struct ibv_device* device);

/* `size` is sizeof(*attr), which lets the structure grow. */
int metarocedv_query_device(struct ibv_context* context, struct metarocedv_device_attr* attr, size_t size);

/* Stops or resumes sending from a local address, which still receives (§7.5.1). */
int metarocedv_drain(struct ibv_context* context, const union ibv_gid* local, bool drained);

/* Before RTR: sets one key of the QP's profile, or with the key "profile" chooses a profile by name
 * (§10.2). `message`, which may be null, gets one line that explains a refusal. */
int metarocedv_set_qp_option(struct ibv_qp* qp, const char* key, const char* value, char* message,
                             size_t message_size);

/* Before RTR: `unordered` has a bit of enum metarocedv_completion_order for each queue of this tag that
 * may complete out of order (§3.3.2). */
int metarocedv_set_completion_order(struct ibv_qp* qp, unsigned unordered);

/* In INIT: appends an address pair as IBV_QP_AV does, from any interface of the host (§10.8). */
int metarocedv_add_plane(struct ibv_qp* qp, const union ibv_gid* local, const union ibv_gid* remote);

/* ibv_post_recv with flags, which apply to each request of the list. */
int metarocedv_post_recv(struct ibv_qp* qp, struct ibv_recv_wr* wr, unsigned flags,
                         struct ibv_recv_wr** bad_wr);

/* Makes a UD QP receive the host's datagrams whose `remote_qpn` is `service`, a number with its top bit set.
 */
int metarocedv_bind_service(struct ibv_qp* qp, uint32_t service);
int metarocedv_unbind_service(struct ibv_qp* qp, uint32_t service);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
