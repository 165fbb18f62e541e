/* Plain verbs: the client writes a line into the server's memory. Nothing here knows of MetaRoCE.
 *
 *   cc write.c -o write -libverbs
 *   server$ metaroce run -- ./write
 *   client$ metaroce run -- ./write server
 */
#include <infiniband/verbs.h>

#include "peer.h"

/* What each end must know of the other. */
struct card {
  union ibv_gid gid; /* An IP address. */
  uint64_t address;
  uint32_t rkey, qp_num, mtu;
};

static char memory[64];

static void connect_qp(struct ibv_qp* qp, const struct card* ours, const struct card* theirs) {
  struct ibv_qp_attr attr = {
      .port_num = 1,
      .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
      .ah_attr = {.grh = {.dgid = theirs->gid, .hop_limit = 64}, .is_global = 1, .port_num = 1},
      .path_mtu = ours->mtu < theirs->mtu ? ours->mtu : theirs->mtu,
      .dest_qp_num = theirs->qp_num,
      .timeout = 18, /* Give up after 4 us x 2^18 x (retry_cnt + 1) without progress. */
      .retry_cnt = 7,
      .rnr_retry = 7};

  attr.qp_state = IBV_QPS_INIT;
  int mask = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  MUST(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask) == 0);

  attr.qp_state = IBV_QPS_RTR; /* Ready to receive. */
  mask = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
         IBV_QP_MIN_RNR_TIMER;
  MUST(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask) == 0);

  attr.qp_state = IBV_QPS_RTS; /* Ready to send. */
  mask = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  MUST(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask) == 0);
}

static void write_line(struct ibv_qp* qp, const struct ibv_mr* mr, const struct card* theirs) {
  strcpy(memory, "Hello from the client's memory");
  struct ibv_sge piece = {(uintptr_t)memory, sizeof memory, mr->lkey};
  struct ibv_send_wr request = {.sg_list = &piece,
                                .num_sge = 1,
                                .opcode = IBV_WR_RDMA_WRITE,
                                .send_flags = IBV_SEND_SIGNALED,
                                .wr.rdma = {theirs->address, theirs->rkey}};
  struct ibv_send_wr* refused = NULL;
  MUST(ibv_post_send(qp, &request, &refused) == 0);

  /* The completion says that the bytes are in the server's memory. */
  struct ibv_wc completion = {.status = IBV_WC_GENERAL_ERR};
  while (ibv_poll_cq(qp->send_cq, 1, &completion) == 0) continue;
  MUST(completion.status == IBV_WC_SUCCESS);
}

int main(int argc, char** argv) {
  const char* server = argc > 1 ? argv[1] : NULL;

  struct ibv_device** devices = ibv_get_device_list(NULL);
  if (!devices || !devices[0]) fail("there is no device; use `metaroce run`");
  struct ibv_context* context = ibv_open_device(devices[0]);
  MUST(context);
  struct ibv_pd* pd = ibv_alloc_pd(context);
  struct ibv_cq* cq = ibv_create_cq(context, 1, NULL, NULL, 0);
  MUST(pd && cq);
  struct ibv_mr* mr = ibv_reg_mr(pd, memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
  struct ibv_qp_init_attr shape = {
      .send_cq = cq, .recv_cq = cq, .cap = {.max_send_wr = 1, .max_send_sge = 1}, .qp_type = IBV_QPT_RC};
  struct ibv_qp* qp = ibv_create_qp(pd, &shape);
  MUST(mr && qp);

  struct ibv_port_attr port;
  MUST(ibv_query_port(context, 1, &port) == 0);
  struct card ours = {.address = (uintptr_t)memory, .rkey = mr->rkey, .qp_num = qp->qp_num}, theirs;
  ours.mtu = port.active_mtu;
  MUST(ibv_query_gid(context, 1, 0, &ours.gid) == 0);
  const int peer = meet(server);
  swap(peer, &ours, &theirs, sizeof ours);
  connect_qp(qp, &ours, &theirs);
  wait_for(peer);

  /* The server's program takes no part in the write. */
  if (server) write_line(qp, mr, &theirs);
  wait_for(peer);
  if (!server) printf("%.*s\n", (int)sizeof memory, memory);
  return 0;
}
