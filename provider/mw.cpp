#include "provider/mw.hpp"

#include "provider/pd.hpp"
#include "provider/qp.hpp"

namespace metaroce::provider {
namespace {

struct Mw : ibv_mw {
  Use quota, pd_use;
};

ibv_mw* alloc_mw(ibv_pd* pd, ibv_mw_type type) {
  require(type == IBV_MW_TYPE_1 || type == IBV_MW_TYPE_2, "the type is neither 1 nor 2");
  Context& context = own_context_of(pd->context);
  require(context.limits.device.max_mw != 0, EOPNOTSUPP, "the device has no windows");
  auto mw = std::make_unique<Mw>();
  mw->context = pd->context;
  mw->pd = pd;
  mw->type = type;
  mw->quota = Use(context.mws, context.limits.device.max_mw);
  mw->pd_use = Use(pd_of(pd).users);
  check(context.shim.alloc_window(nic_pd_of(pd), type, &mw->rkey));
  return mw.release();
}

// For type 1, whose next key the provider chooses.
int bind_mw(ibv_qp* qp, ibv_mw* mw, ibv_mw_bind* bind) {
  require(qp->context == mw->context, "the window is of another context");
  require((bind->bind_info.mw_access_flags & IBV_ACCESS_ZERO_BASED) == 0,
          "a window of type 1 cannot be zero-based");
  ibv_send_wr request{.wr_id = bind->wr_id, .opcode = IBV_WR_BIND_MW, .send_flags = bind->send_flags};
  request.bind_mw = {mw, ibv_inc_rkey(mw->rkey), bind->bind_info};
  ibv_send_wr* bad = nullptr;
  check(qp_of(qp).shim->post_send(qp_of(qp).nic_qp, &request, &bad));
  mw->rkey = request.bind_mw.rkey;
  return 0;
}

int dealloc_mw(ibv_mw* mw) {
  check(context_of(mw->context).shim.free_window(pd_of(mw->pd).nic_pd, mw->rkey));
  delete static_cast<Mw*>(mw);
  return 0;
}

}  // namespace

void add_mw_verbs(verbs_context_ops& ops) {
  ops.alloc_mw = entry<alloc_mw, "ibv_alloc_mw">;
  ops.bind_mw = entry<bind_mw, "ibv_bind_mw">;
  ops.dealloc_mw = entry<dealloc_mw, "ibv_dealloc_mw">;
}

}  // namespace metaroce::provider
