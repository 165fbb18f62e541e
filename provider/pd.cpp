#include "provider/pd.hpp"

namespace metaroce::provider {
namespace {

ibv_pd* alloc_pd(ibv_context* verbs) {
  Context& context = own_context_of(verbs);
  auto pd = std::make_unique<Pd>();
  pd->quota = Use(context.pds, context.limits.device.max_pd);
  check(context.shim.alloc_pd(context.nic, &pd->nic_pd));
  pd->owner = &context;
  return pd.release();
}

int dealloc_pd(ibv_pd* verbs) {
  const Pd& pd = pd_of(verbs);
  require(pd.users == 0, EBUSY, "%d regions, windows, QPs, SRQs or address handles still use it",
          pd.users.load());
  context_of(pd.context).shim.free_pd(pd.nic_pd);
  delete &pd;
  return 0;
}

}  // namespace

metaroce_shim_pd* nic_pd_of(ibv_pd* verbs) {
  Pd& pd = pd_of(verbs);
  Context& context = own_context_of(verbs->context);
  if (pd.owner == &context) return pd.nic_pd;
  const std::lock_guard lock(renewal_mutex());
  if (pd.owner != &context) check(context.shim.alloc_pd(context.nic, &pd.nic_pd));
  pd.owner = &context;
  return pd.nic_pd;
}

void add_pd_verbs(verbs_context_ops& ops) {
  ops.alloc_pd = entry<alloc_pd, "ibv_alloc_pd">;
  ops.dealloc_pd = entry<dealloc_pd, "ibv_dealloc_pd">;
}

}  // namespace metaroce::provider
