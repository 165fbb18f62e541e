#include "provider/pd.hpp"

namespace metaroce::provider {
namespace {

ibv_pd* alloc_pd(ibv_context* verbs) {
  Context& context = context_of(verbs);
  auto pd = std::make_unique<Pd>();
  pd->quota = Use(context.pds, context.limits.device.max_pd);
  check(context.shim.alloc_pd(context.nic, &pd->nic_pd));
  return pd.release();
}

int dealloc_pd(ibv_pd* verbs) {
  const Pd& pd = pd_of(verbs);
  require(pd.users == 0, EBUSY);
  context_of(pd.context).shim.free_pd(pd.nic_pd);
  delete &pd;
  return 0;
}

}  // namespace

void add_pd_verbs(verbs_context_ops& ops) {
  ops.alloc_pd = entry<alloc_pd>;
  ops.dealloc_pd = entry<dealloc_pd>;
}

}  // namespace metaroce::provider
