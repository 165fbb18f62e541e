/* A correct program for developers' tools to find nothing in. Two threads connect by rdma_cm, and exchange
 * messages that have padding. It needs one local address. */
#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>

#define MUST(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

struct message {
  char round;
  long values[1000];
};

static pthread_barrier_t both_done;

static struct rdma_cm_id* endpoint(const char* host, int flags) {
  struct rdma_addrinfo hints = {.ai_flags = flags, .ai_port_space = RDMA_PS_TCP}, *address = NULL;
  struct ibv_qp_init_attr init = {.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
  struct rdma_cm_id* id = NULL;
  MUST(rdma_getaddrinfo(host, "7000", &hints, &address) == 0);
  MUST(rdma_create_ep(&id, address, NULL, &init) == 0);
  rdma_freeaddrinfo(address);
  return id;
}

static void exchange(struct rdma_cm_id* id, int (*join)(struct rdma_cm_id*, struct rdma_conn_param*)) {
  struct message* const both = malloc(2 * sizeof *both);
  struct ibv_mr* const region = rdma_reg_msgs(id, both, 2 * sizeof *both);
  MUST(region && !ibv_create_cq(id->verbs, -1, NULL, NULL, 0));
  MUST(join(id, NULL) == 0);
  for (char round = 0; round < 20; ++round) {
    both[0].round = round;
    for (int i = 0; i < 1000; ++i) both[0].values[i] = round + i;
    struct ibv_wc sent, received;
    MUST(rdma_post_recv(id, NULL, &both[1], sizeof *both, region) == 0);
    MUST(rdma_post_send(id, NULL, &both[0], sizeof *both, region, 0) == 0);
    MUST(rdma_get_send_comp(id, &sent) == 1 && sent.status == IBV_WC_SUCCESS);
    MUST(rdma_get_recv_comp(id, &received) == 1 && received.status == IBV_WC_SUCCESS);
    MUST(both[1].round == round && both[1].values[999] == round + 999);
  }
  pthread_barrier_wait(&both_done);
  MUST(rdma_dereg_mr(region) == 0);
  free(both);
  rdma_destroy_ep(id);
}

static void* serve(void* listener) {
  struct rdma_cm_id* id = NULL;
  MUST(rdma_get_request(listener, &id) == 0);
  exchange(id, rdma_accept);
  return NULL;
}

int main(int argc, char** argv) {
  MUST(argc == 2 && pthread_barrier_init(&both_done, NULL, 2) == 0);
  struct rdma_cm_id* const listener = endpoint(argv[1], RAI_PASSIVE);
  MUST(rdma_listen(listener, 1) == 0);
  struct rdma_cm_id* const client = endpoint(argv[1], 0);
  pthread_t server;
  MUST(pthread_create(&server, NULL, serve, listener) == 0);
  exchange(client, rdma_connect);
  pthread_join(server, NULL);
  rdma_destroy_ep(listener);
  puts("done");
  return 0;
}
