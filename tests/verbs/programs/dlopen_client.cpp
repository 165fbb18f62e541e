// usage: dlopen-client [LIBRARY...]
// Loads each libibverbs as NCCL does, with dlopen and dlvsym, and writes through a QP connected to itself.
#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <cstdio>
#include <cstdlib>

#define VERB(name) reinterpret_cast<decltype(&(name))>(need(dlvsym(library, #name, "IBVERBS_1.1"), #name))

namespace {

template <typename Result>
Result need(Result result, const char* what) {
  if (!result) {
    std::perror(what);
    std::exit(1);
  }
  return result;
}

void write_with(const char* file) {
  void* library = need(dlopen(file, RTLD_NOW | RTLD_LOCAL), "dlopen");
  ibv_device* device = need(*need(VERB(ibv_get_device_list)(nullptr), "listing devices"), "finding a device");
  ibv_context* context = need(VERB(ibv_open_device)(device), "opening it");
  ibv_pd* pd = need(VERB(ibv_alloc_pd)(context), "a PD");
  ibv_cq* cq = need(VERB(ibv_create_cq)(context, 1, nullptr, nullptr, 0), "a CQ");
  char text[2][16] = {"over MetaRoCE", "not written"};
  constexpr int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
  ibv_mr* mr = need(VERB(ibv_reg_mr)(pd, text, sizeof text, access), "a region");
  ibv_qp_init_attr init{
      .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
  ibv_qp* qp = need(VERB(ibv_create_qp)(pd, &init), "a QP");

  ibv_qp_attr attr{.path_mtu = IBV_MTU_1024,
                   .dest_qp_num = qp->qp_num,
                   .qp_access_flags = access,
                   .ah_attr = {.is_global = 1, .port_num = 1},
                   .port_num = 1,
                   .timeout = 20};
  need(VERB(ibv_query_gid)(context, 1, 0, &attr.ah_attr.grh.dgid) == 0, "a GID");
  const auto move_to = [&](ibv_qp_state state, int mask) {
    attr.qp_state = state;
    need(VERB(ibv_modify_qp)(qp, &attr, IBV_QP_STATE | mask) == 0, "connecting");
  };
  move_to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  move_to(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  move_to(IBV_QPS_RTS,
          IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);

  ibv_sge data{reinterpret_cast<uintptr_t>(text[0]), sizeof text[0], mr->lkey};
  ibv_send_wr request{.sg_list = &data, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE};
  request.wr.rdma = {reinterpret_cast<uintptr_t>(text[1]), mr->rkey};
  ibv_send_wr* bad = nullptr;
  need(ibv_post_send(qp, &request, &bad) == 0, "posting");
  ibv_wc completion{};
  while (ibv_poll_cq(cq, 1, &completion) == 0) {
  }
  std::puts(text[1]);
  // The engine's thread is still running, and must survive this.
  need(dlclose(library) == 0, "dlclose");
}

}  // namespace

int main(int argc, char** argv) {
  if (argc == 1) write_with("libibverbs.so.1");
  for (int i = 1; i < argc; ++i) write_with(argv[i]);
}
