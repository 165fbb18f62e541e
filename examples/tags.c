/* Tags and planes: one QP carries two streams of messages over several networks, and a stalled stream holds
 * up no other. Name one address of this host on each plane, in the same order at both ends.
 *
 *   cc tags.c -o tags $(pkg-config --cflags --libs libmetaroce)
 *   server$ metaroce run -- ./tags - 10.0.0.1 10.1.0.1
 *   client$ metaroce run -- ./tags server 10.0.1.1 10.1.1.1
 */
#include <arpa/inet.h>
#include <metarocedv.h>

#include "peer.h"

enum { TAGS = 2, MAX_PLANES = 16, MESSAGE_SIZE = 1 << 20 };

struct card {
  union ibv_gid planes[MAX_PLANES];
  uint32_t plane_count, qp_num;
};

static char messages[TAGS][MESSAGE_SIZE];

/* The GID of an IPv4 address is ::ffff:a.b.c.d. */
static union ibv_gid gid_of(const char* address) {
  union ibv_gid gid = {.raw = {[10] = 0xff, [11] = 0xff}};
  MUST(inet_pton(AF_INET, address, &gid.raw[12]) == 1 || inet_pton(AF_INET6, address, gid.raw) == 1);
  return gid;
}

/* Tag 0 is the QP itself. Each other tag is a further ibv_qp that names it. */
static void create_tags(struct ibv_pd* pd, struct ibv_cq* cq, struct ibv_qp* tags[TAGS]) {
  struct ibv_qp_init_attr_ex shape = {
      .send_cq = cq,
      .recv_cq = cq,
      .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
      .qp_type = IBV_QPT_DRIVER, /* MetaRoCE as it is, without RC's promises about the order of writes. */
      .sq_sig_all = 1,
      .comp_mask = IBV_QP_INIT_ATTR_PD,
      .pd = pd};
  for (int tag = 0; tag < TAGS; ++tag) {
    tags[tag] = ibv_create_qp_ex(pd->context, &shape);
    MUST(tags[tag]);
    shape.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
    shape.create_flags = IBV_QP_CREATE_SOURCE_QPN;
    shape.source_qpn = METAROCEDV_TAG_QPN(tags[0]->qp_num, tag + 1);
  }
}

/* The other tags take a step's attributes first. Tag 0 then changes the state of them all. */
static void move(struct ibv_qp* tags[TAGS], struct ibv_qp_attr attr, enum ibv_qp_state state, int mask) {
  attr.qp_state = state;
  for (int tag = 1; tag < TAGS; ++tag) MUST(ibv_modify_qp(tags[tag], &attr, mask) == 0);
  MUST(ibv_modify_qp(tags[0], &attr, mask | IBV_QP_STATE) == 0);
}

static void connect_tags(struct ibv_qp* tags[TAGS], const struct card* ours, const struct card* theirs) {
  const struct ibv_qp_attr attr = {.port_num = 1,
                                   .path_mtu = IBV_MTU_1024,
                                   .dest_qp_num = theirs->qp_num,
                                   .min_rnr_timer = 16,
                                   .timeout = 18,
                                   .retry_cnt = 7,
                                   .rnr_retry = 7 /* Wait for ever for a receive to be posted. */};
  move(tags, attr, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);

  /* The planes take the place of IBV_QP_AV. The QP sprays over them all, and leaves one that fails. */
  MUST(ours->plane_count == theirs->plane_count);
  for (uint32_t plane = 0; plane < ours->plane_count; ++plane) {
    MUST(metarocedv_add_plane(tags[0], &ours->planes[plane], &theirs->planes[plane]) == 0);
  }
  move(tags, attr, IBV_QPS_RTR,
       IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  move(tags, attr, IBV_QPS_RTS,
       IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

/* Returns the tag of the next completion. */
static int complete(struct ibv_cq* cq) {
  struct ibv_wc completion = {.status = IBV_WC_GENERAL_ERR};
  while (ibv_poll_cq(cq, 1, &completion) == 0) continue;
  MUST(completion.status == IBV_WC_SUCCESS);
  return (int)completion.wr_id;
}

static void send_all(struct ibv_qp* tags[TAGS], uint32_t lkey) {
  for (int tag = 0; tag < TAGS; ++tag) {
    snprintf(messages[tag], MESSAGE_SIZE, "message %d", tag + 1);
    struct ibv_sge piece = {(uintptr_t)messages[tag], MESSAGE_SIZE, lkey};
    struct ibv_send_wr request = {.wr_id = tag, .sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_SEND};
    struct ibv_send_wr* refused = NULL;
    MUST(ibv_post_send(tags[tag], &request, &refused) == 0);
  }
  for (int tag = 0; tag < TAGS; ++tag) printf("tag %d sent\n", complete(tags[0]->send_cq));
}

/* The first message finds no receive until the second has arrived. On a single stream both would wait. */
static void receive_backwards(struct ibv_qp* tags[TAGS], uint32_t lkey) {
  for (int tag = TAGS - 1; tag >= 0; --tag) {
    struct ibv_sge piece = {(uintptr_t)messages[tag], MESSAGE_SIZE, lkey};
    struct ibv_recv_wr request = {.wr_id = tag, .sg_list = &piece, .num_sge = 1};
    struct ibv_recv_wr* refused = NULL;
    MUST(ibv_post_recv(tags[tag], &request, &refused) == 0);
    const int done = complete(tags[tag]->recv_cq);
    printf("tag %d received %.20s\n", done, messages[done]);
  }
}

int main(int argc, char** argv) {
  if (argc < 3 || argc > 2 + MAX_PLANES) fail("usage: tags SERVER|- ADDRESS...");
  const char* server = strcmp(argv[1], "-") != 0 ? argv[1] : NULL;
  struct card ours = {.plane_count = argc - 2}, theirs;
  for (int i = 2; i < argc; ++i) ours.planes[i - 2] = gid_of(argv[i]);

  struct ibv_device** device = ibv_get_device_list(NULL);
  while (device && *device && !metarocedv_is_supported(*device)) ++device;
  if (!device || !*device) fail("there is no MetaRoCE device; use `metaroce run`");
  struct ibv_context* context = ibv_open_device(*device);
  MUST(context);
  struct ibv_pd* pd = ibv_alloc_pd(context);
  struct ibv_cq* cq = ibv_create_cq(context, TAGS, NULL, NULL, 0);
  MUST(pd && cq);
  const struct ibv_mr* mr = ibv_reg_mr(pd, messages, sizeof messages, IBV_ACCESS_LOCAL_WRITE);
  MUST(mr);
  struct ibv_qp* tags[TAGS];
  create_tags(pd, cq, tags);

  ours.qp_num = tags[0]->qp_num;
  const int peer = meet(server);
  swap(peer, &ours, &theirs, sizeof ours);
  connect_tags(tags, &ours, &theirs);
  wait_for(peer);
  (server ? send_all : receive_backwards)(tags, mr->lkey);
  wait_for(peer); /* A QP that goes too soon could not repeat a lost ack. */
  return 0;
}
