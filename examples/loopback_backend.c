/* A whole back end, to start a vendor's from. Its "NIC" joins the QPs of one process and copies between them.
 *
 *   cc -shared -fPIC -o loopback.so loopback_backend.c $(pkg-config --cflags metaroce-shim)
 *   METAROCE_BACKENDS=./loopback.so metaroce check-backend
 */
#include <errno.h>
#include <metaroce_shim.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { DEPTH = 1024, MOST = 4096 };
enum kind { PD, REGION, CQ, QP };

/* Every handle begins with this. */
struct object {
  struct object* next;
  struct metaroce_shim_nic* nic;
  enum kind kind;
  uint32_t number; /* A region's keys, or a QP's number. */
};

struct metaroce_shim_nic {
  const struct metaroce_shim_host* host;
};

struct metaroce_shim_pd {
  struct object base;
};

struct region {
  struct object base;
  struct metaroce_shim_region given;
  void* mapping; /* Of a dma-buf. */
  size_t mapped;
};

struct metaroce_shim_cq {
  struct object base;
  void* cookie;
  int is_armed, is_overrun;
  uint32_t depth, first, count;
  struct ibv_wc entries[];
};

struct queue {
  uint32_t first, count;
  struct work {
    struct ibv_send_wr request; /* A receive has only its `wr_id`. */
    struct ibv_sge data;
  } ring[DEPTH];
};

struct metaroce_shim_qp {
  struct object base;
  struct metaroce_shim_qp_init init;
  struct ibv_qp_attr attr;
  struct queue sends, receives;
};

/* One lock for everything. A real back end has one for each queue. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct object* objects;
static uint32_t last_number = 1;

static int unlock(int result) {
  pthread_mutex_unlock(&lock);
  return result;
}

/* ---- Objects ---- */

static void* make(struct metaroce_shim_nic* nic, enum kind kind, size_t size) {
  struct object* made = calloc(1, size);
  if (!made) return NULL;
  *made = (struct object){objects, nic, kind, ++last_number};
  return objects = made;
}

static void* find(enum kind kind, uint32_t number) {
  struct object* each = objects;
  while (each && (each->kind != kind || each->number != number)) each = each->next;
  return each;
}

/* One object, or with `only` null all of a NIC's. */
static void destroy(const struct metaroce_shim_nic* nic, const struct object* only) {
  for (struct object **link = &objects, *each; (each = *link);) {
    if (only ? each != only : each->nic != nic) {
      link = &each->next;
      continue;
    }
    *link = each->next;
    const struct region* region = each->kind == REGION ? (struct region*)each : NULL;
    if (region && region->mapping) munmap(region->mapping, region->mapped);
    free(each);
    if (only) return;
  }
}

/* ---- The device ---- */

static int probe(const struct metaroce_shim_device* device) { return device->beneath ? ENODEV : 0; }

static int open_nic(const struct metaroce_shim_device* device, const struct metaroce_shim_host* host,
                    void* cookie, struct metaroce_shim_nic** nic, char* message, size_t message_size) {
  (void)device, (void)cookie, (void)message, (void)message_size;
  *nic = malloc(sizeof **nic);
  if (!*nic) return ENOMEM;
  (*nic)->host = host;
  return 0;
}

static void close_nic(struct metaroce_shim_nic* nic) {
  pthread_mutex_lock(&lock);
  destroy(nic, NULL);
  free(nic);
  unlock(0);
}

static void query_limits(struct metaroce_shim_nic* nic, struct metaroce_shim_limits* limits) {
  (void)nic;
  struct ibv_device_attr* device = &limits->device;
  limits->max_tags = limits->max_planes = device->max_sge = device->max_sge_rd = 1;
  device->max_pd = device->max_mr = device->max_cq = device->max_cqe = device->max_qp = MOST;
  device->max_qp_wr = DEPTH;
  device->max_qp_rd_atom = device->max_qp_init_rd_atom = 16;
  device->max_mr_size = UINT32_MAX;
}

static int query_port(struct metaroce_shim_nic* nic, struct ibv_port_attr* port, size_t size) {
  (void)nic, (void)size; /* Every release of libibverbs has these fields. */
  port->state = IBV_PORT_ACTIVE;
  port->max_mtu = port->active_mtu = IBV_MTU_4096;
  port->max_msg_sz = UINT32_MAX;
  port->link_layer = IBV_LINK_LAYER_ETHERNET;
  return 0;
}

/* ---- Memory ---- */

static int alloc_pd(struct metaroce_shim_nic* nic, struct metaroce_shim_pd** pd) {
  pthread_mutex_lock(&lock);
  return unlock((*pd = make(nic, PD, sizeof **pd)) ? 0 : ENOMEM);
}

static void free_pd(struct metaroce_shim_pd* pd) {
  pthread_mutex_lock(&lock);
  destroy(NULL, &pd->base);
  unlock(0);
}

/* A real back end pins the memory here. */
static int add_region(struct metaroce_shim_region given, void* mapping, size_t mapped,
                      struct metaroce_shim_keys* keys) {
  pthread_mutex_lock(&lock);
  struct region* region = make(given.pd->base.nic, REGION, sizeof *region);
  if (!region) return unlock(ENOMEM);
  *region = (struct region){region->base, given, mapping, mapped};
  keys->lkey = keys->rkey = region->base.number;
  return unlock(0);
}

static int register_region(const struct metaroce_shim_region* region, struct metaroce_shim_keys* keys) {
  return add_region(*region, NULL, 0, keys);
}

static int register_dmabuf(const struct metaroce_shim_region* region, int fd, uint64_t offset,
                           struct metaroce_shim_keys* keys) {
  const size_t size = offset + region->length;
  char* mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (mapping == MAP_FAILED) return errno;
  struct metaroce_shim_region given = *region;
  given.address = mapping + offset;
  const int error = add_region(given, mapping, size, keys);
  if (error) munmap(mapping, size);
  return error;
}

static int free_region(struct metaroce_shim_pd* pd, uint32_t lkey) {
  (void)pd;
  pthread_mutex_lock(&lock);
  destroy(NULL, find(REGION, lkey));
  return unlock(0);
}

/* Null unless the key gives the QP that access to all of `data`. */
static char* memory(const struct metaroce_shim_qp* qp, struct ibv_sge data, unsigned access) {
  static char nothing;
  if (data.length == 0) return &nothing;
  const struct region* region = find(REGION, data.lkey);
  if (!region || region->given.pd != qp->init.pd || (region->given.access & access) != access) return NULL;
  const uint64_t offset = data.addr - region->given.iova;
  if (offset > region->given.length || data.length > region->given.length - offset) return NULL;
  return (char*)region->given.address + offset;
}

/* ---- Completions ---- */

static int create_cq(struct metaroce_shim_nic* nic, uint32_t depth, int timestamps, void* cookie,
                     struct metaroce_shim_cq** cq) {
  (void)timestamps;
  pthread_mutex_lock(&lock);
  *cq = make(nic, CQ, sizeof **cq + depth * sizeof(struct ibv_wc));
  if (!*cq) return unlock(ENOMEM);
  (*cq)->cookie = cookie;
  (*cq)->depth = depth;
  return unlock(0);
}

static void destroy_cq(struct metaroce_shim_cq* cq) {
  pthread_mutex_lock(&lock);
  destroy(NULL, &cq->base);
  unlock(0);
}

static struct ibv_wc* entry(struct metaroce_shim_cq* cq, uint32_t index) {
  return &cq->entries[(cq->first + index) % cq->depth];
}

static int poll_cq(struct metaroce_shim_cq* cq, int count, struct ibv_wc* completions, uint64_t* timestamps) {
  (void)timestamps;
  pthread_mutex_lock(&lock);
  int taken = 0;
  for (; taken < count && cq->count != 0; ++taken, --cq->count) {
    completions[taken] = *entry(cq, 0);
    cq->first = (cq->first + 1) % cq->depth;
  }
  return unlock(taken == 0 && cq->is_overrun ? -EOVERFLOW : taken);
}

/* MetaRoCE has no solicited bit, so any completion will do. */
static void arm_cq(struct metaroce_shim_cq* cq, int solicited_only) {
  (void)solicited_only;
  pthread_mutex_lock(&lock);
  cq->is_armed = 1;
  unlock(0);
}

/* Ends the oldest request of one of the QP's queues. */
static void complete(struct metaroce_shim_qp* qp, struct queue* queue, struct ibv_wc result) {
  const struct ibv_send_wr* request = &queue->ring[queue->first].request;
  struct metaroce_shim_cq* cq = queue == &qp->sends ? qp->init.send_cq : qp->init.recv_cq;
  queue->first = (queue->first + 1) % DEPTH;
  --queue->count;
  if (result.status != IBV_WC_SUCCESS) {
    qp->attr.qp_state = IBV_QPS_ERR;
  } else if (queue == &qp->sends && !qp->init.signal_all && !(request->send_flags & IBV_SEND_SIGNALED)) {
    return;
  }
  result.wr_id = request->wr_id;
  result.qp_num = qp->base.number;
  cq->is_overrun |= cq->count == cq->depth;
  if (!cq->is_overrun) *entry(cq, cq->count++) = result;
  if (cq->is_armed) cq->base.nic->host->completion(cq->cookie);
  cq->is_armed = 0;
}

static void discard(struct metaroce_shim_cq* cq, uint32_t qp_number) {
  uint32_t kept = 0;
  for (uint32_t i = 0; i < cq->count; ++i) {
    if (entry(cq, i)->qp_num != qp_number) *entry(cq, kept++) = *entry(cq, i);
  }
  cq->count = kept;
}

/* ---- The "wire". One request at a time, which keeps RC's promises. ---- */

static void copy_rising(volatile char* to, const char* from, uint32_t length) {
  for (uint32_t i = 0; i < length; ++i) to[i] = from[i];
}

static enum ibv_wc_status deliver(struct metaroce_shim_qp* peer, const struct work* work, char* local) {
  const struct ibv_send_wr* request = &work->request;
  const uint32_t length = work->data.length;
  struct ibv_wc received = {.opcode = IBV_WC_RECV, .byte_len = length, .imm_data = request->imm_data};
  if (request->opcode == IBV_WR_SEND_WITH_IMM || request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
    received.wc_flags = IBV_WC_WITH_IMM;
  }

  if (request->opcode == IBV_WR_SEND || request->opcode == IBV_WR_SEND_WITH_IMM) {
    const struct ibv_sge room = peer->receives.ring[peer->receives.first].data;
    char* target = memory(peer, room, IBV_ACCESS_LOCAL_WRITE);
    received.status = length > room.length ? IBV_WC_LOC_LEN_ERR
                      : target             ? IBV_WC_SUCCESS
                                           : IBV_WC_LOC_PROT_ERR;
    if (received.status == IBV_WC_SUCCESS) copy_rising(target, local, length);
    complete(peer, &peer->receives, received);
    return length > room.length ? IBV_WC_REM_INV_REQ_ERR : target ? IBV_WC_SUCCESS : IBV_WC_REM_OP_ERR;
  }

  const int is_read = request->opcode == IBV_WR_RDMA_READ;
  const unsigned access = is_read ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
  const struct ibv_sge range = {request->wr.rdma.remote_addr, length, request->wr.rdma.rkey};
  char* remote = peer->attr.qp_access_flags & access ? memory(peer, range, access) : NULL;
  if (!remote) return IBV_WC_REM_ACCESS_ERR;
  copy_rising(is_read ? local : remote, is_read ? remote : local, length);
  received.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
  if (received.wc_flags) complete(peer, &peer->receives, received);
  return IBV_WC_SUCCESS;
}

/* Returns whether it ended a request. */
static int step(struct metaroce_shim_qp* qp) {
  if (qp->attr.qp_state == IBV_QPS_ERR) {
    struct queue* queue = qp->sends.count != 0 ? &qp->sends : &qp->receives;
    if (queue->count == 0) return 0;
    complete(qp, queue, (struct ibv_wc){.status = IBV_WC_WR_FLUSH_ERR});
    return 1;
  }
  if (qp->attr.qp_state != IBV_QPS_RTS || qp->sends.count == 0) return 0;
  const struct work* work = &qp->sends.ring[qp->sends.first];
  const enum ibv_wr_opcode opcode = work->request.opcode;
  const int is_read = opcode == IBV_WR_RDMA_READ;
  const int is_send = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
  struct metaroce_shim_qp* peer = find(QP, qp->attr.dest_qp_num);
  char* local = memory(qp, work->data, is_read ? IBV_ACCESS_LOCAL_WRITE : 0);

  struct ibv_wc result = {.byte_len = work->data.length};
  result.opcode = is_send ? IBV_WC_SEND : is_read ? IBV_WC_RDMA_READ : IBV_WC_RDMA_WRITE;
  if (!local) {
    result.status = IBV_WC_LOC_PROT_ERR;
  } else if (!peer || peer->attr.qp_state == IBV_QPS_ERR) {
    result.status = IBV_WC_RETRY_EXC_ERR;
  } else if (peer->attr.qp_state < IBV_QPS_RTR ||
             (!is_read && opcode != IBV_WR_RDMA_WRITE && peer->receives.count == 0)) {
    return 0;
  } else {
    result.status = deliver(peer, work, local);
  }
  complete(qp, &qp->sends, result);
  return 1;
}

static int run_and_unlock(int result) {
  for (int has_moved = 1; has_moved;) {
    has_moved = 0;
    for (struct object* each = objects; each; each = each->next) {
      if (each->kind == QP) has_moved |= step((struct metaroce_shim_qp*)each);
    }
  }
  return unlock(result);
}

/* ---- QPs ---- */

static int create_qp(const struct metaroce_shim_qp_init* init, struct metaroce_shim_qp** qp,
                     uint32_t* number) {
  if (init->type == IBV_QPT_UD) return EOPNOTSUPP;
  pthread_mutex_lock(&lock);
  *qp = make(init->pd->base.nic, QP, sizeof **qp);
  if (!*qp) return unlock(ENOMEM);
  (*qp)->init = *init;
  *number = (*qp)->base.number;
  return unlock(0);
}

static void reset(struct metaroce_shim_qp* qp) {
  discard(qp->init.send_cq, qp->base.number);
  discard(qp->init.recv_cq, qp->base.number);
  qp->sends.count = qp->receives.count = 0;
  qp->attr = (struct ibv_qp_attr){.qp_state = IBV_QPS_RESET};
}

/* The provider has checked the transition. A real back end gives `path` to the NIC, and in the step to RTR
 * asks the host for the QP's `planes` and `profile`. */
static int modify_qp(struct metaroce_shim_qp* qp, const struct ibv_qp_attr* attr, int mask,
                     const struct metaroce_shim_path* path) {
  (void)path;
  pthread_mutex_lock(&lock);
#define KEEP(bit, field) (qp->attr.field = mask & IBV_QP_##bit ? attr->field : qp->attr.field)
  KEEP(STATE, qp_state), KEEP(ACCESS_FLAGS, qp_access_flags), KEEP(PORT, port_num), KEEP(AV, ah_attr);
  KEEP(PATH_MTU, path_mtu), KEEP(DEST_QPN, dest_qp_num), KEEP(RQ_PSN, rq_psn), KEEP(SQ_PSN, sq_psn);
  KEEP(TIMEOUT, timeout), KEEP(RETRY_CNT, retry_cnt), KEEP(RNR_RETRY, rnr_retry);
  KEEP(MIN_RNR_TIMER, min_rnr_timer), KEEP(MAX_QP_RD_ATOMIC, max_rd_atomic);
  KEEP(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic);
  if (mask & IBV_QP_STATE && attr->qp_state == IBV_QPS_RESET) reset(qp);
  return run_and_unlock(0);
}

static void query_qp(struct metaroce_shim_qp* qp, struct ibv_qp_attr* attr) {
  pthread_mutex_lock(&lock);
  *attr = qp->attr;
  unlock(0);
}

static void destroy_qp(struct metaroce_shim_qp* qp) {
  pthread_mutex_lock(&lock);
  reset(qp);
  destroy(NULL, &qp->base);
  run_and_unlock(0);
}

static int push(struct queue* queue, struct ibv_send_wr request) {
  if (request.num_sge < 0 || request.num_sge > 1) return EINVAL;
  if (queue->count == DEPTH) return ENOMEM;
  const struct ibv_sge data = request.num_sge ? request.sg_list[0] : (struct ibv_sge){0};
  queue->ring[(queue->first + queue->count++) % DEPTH] = (struct work){request, data};
  return 0;
}

static int post_send(struct metaroce_shim_qp* qp, struct ibv_send_wr* list, struct ibv_send_wr** bad) {
  pthread_mutex_lock(&lock);
  int error = 0;
  for (; list && !error; list = list->next) {
    const int is_known = list->opcode <= IBV_WR_RDMA_READ && !(list->send_flags & IBV_SEND_INLINE);
    error = is_known && qp->attr.qp_state >= IBV_QPS_RTS ? push(&qp->sends, *list) : EINVAL;
    if (error) *bad = list;
  }
  return run_and_unlock(error);
}

static int post_recv(struct metaroce_shim_qp* qp, struct ibv_recv_wr* list, unsigned flags,
                     struct ibv_recv_wr** bad) {
  (void)flags;
  pthread_mutex_lock(&lock);
  int error = 0;
  for (; list && !error; list = list->next) {
    const struct ibv_send_wr request = {
        .wr_id = list->wr_id, .sg_list = list->sg_list, .num_sge = list->num_sge};
    error = qp->attr.qp_state != IBV_QPS_RESET ? push(&qp->receives, request) : EINVAL;
    if (error) *bad = list;
  }
  return run_and_unlock(error);
}

const struct metaroce_shim_ops* metaroce_shim_backend(uint32_t version) {
  static const struct metaroce_shim_ops ops = {
      .version = METAROCE_SHIM_VERSION,
      .size = sizeof ops,
      .name = "loopback",
      .probe = probe,
      .open = open_nic,
      .close = close_nic,
      .query_limits = query_limits,
      .query_port = query_port,
      .alloc_pd = alloc_pd,
      .free_pd = free_pd,
      .register_region = register_region,
      .free_region = free_region,
      .create_cq = create_cq,
      .destroy_cq = destroy_cq,
      .poll_cq = poll_cq,
      .arm_cq = arm_cq,
      .create_qp = create_qp,
      .modify_qp = modify_qp,
      .query_qp = query_qp,
      .destroy_qp = destroy_qp,
      .post_send = post_send,
      .post_recv = post_recv,
      .register_dmabuf = register_dmabuf,
  };
  (void)version; /* The provider compares it with ours. */
  return &ops;
}
