#include "provider/unsupported.hpp"

#include "provider/refusal.hpp"

namespace metaroce::provider {
namespace {

template <class Result>
Result refuse() {
  throw os::Error(os::refuse(EOPNOTSUPP, "the device does not have this verb"));
}

// It ignores its arguments, so their types do not matter.
template <class Result, VerbName name>
void* refusing() {
  return reinterpret_cast<void*>(+[] { return entry<refuse<Result>, name>(); });
}

}  // namespace

void add_unsupported_verbs(verbs_context_ops& ops) {
  ops.advise_mr = refusing<int, "ibv_advise_mr">();
  ops.alloc_dm = refusing<void*, "ibv_alloc_dm">();
  ops.alloc_null_mr = refusing<void*, "ibv_alloc_null_mr">();
  ops.alloc_parent_domain = refusing<void*, "ibv_alloc_parent_domain">();
  ops.alloc_td = refusing<void*, "ibv_alloc_td">();
  ops.attach_mcast = refusing<int, "ibv_attach_mcast">();
  ops.create_counters = refusing<void*, "ibv_create_counters">();
  ops.create_flow = refusing<void*, "ibv_create_flow">();
  ops.create_rwq_ind_table = refusing<void*, "ibv_create_rwq_ind_table">();
  ops.create_wq = refusing<void*, "ibv_create_wq">();
  ops.detach_mcast = refusing<int, "ibv_detach_mcast">();
  ops.get_srq_num = refusing<int, "ibv_get_srq_num">();
  ops.import_dm = refusing<void*, "ibv_import_dm">();
  ops.import_mr = refusing<void*, "ibv_import_mr">();
  ops.import_pd = refusing<void*, "ibv_import_pd">();
  ops.modify_cq = refusing<int, "ibv_modify_cq">();
  ops.modify_qp_rate_limit = refusing<int, "ibv_modify_qp_rate_limit">();
  ops.open_qp = refusing<void*, "ibv_open_qp">();
  ops.open_xrcd = refusing<void*, "ibv_open_xrcd">();
  ops.post_srq_ops = refusing<int, "ibv_post_srq_ops">();
  ops.query_ece = refusing<int, "ibv_query_ece">();
  ops.set_ece = refusing<int, "ibv_set_ece">();
}

}  // namespace metaroce::provider
