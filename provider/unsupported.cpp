#include "provider/unsupported.hpp"

#include "provider/refusal.hpp"

namespace metaroce::provider {
namespace {

template <class Result>
Result refuse() {
  throw os::Error(os::refuse(EOPNOTSUPP, "the device does not have this verb"));
}

template <VerbName name, class Result, class... Arguments>
void set_refusing(Result (*&verb)(Arguments...)) {
  verb = [](Arguments...) { return entry<refuse<Result>, name>(); };
}

}  // namespace

void add_unsupported_verbs(verbs_context_ops& ops) {
  set_refusing<"ibv_advise_mr">(ops.advise_mr);
  set_refusing<"ibv_alloc_dm">(ops.alloc_dm);
  set_refusing<"ibv_alloc_null_mr">(ops.alloc_null_mr);
  set_refusing<"ibv_alloc_parent_domain">(ops.alloc_parent_domain);
  set_refusing<"ibv_alloc_td">(ops.alloc_td);
  set_refusing<"ibv_attach_mcast">(ops.attach_mcast);
  set_refusing<"ibv_create_counters">(ops.create_counters);
  set_refusing<"ibv_create_flow">(ops.create_flow);
  set_refusing<"ibv_create_rwq_ind_table">(ops.create_rwq_ind_table);
  set_refusing<"ibv_create_wq">(ops.create_wq);
  set_refusing<"ibv_detach_mcast">(ops.detach_mcast);
  set_refusing<"ibv_get_srq_num">(ops.get_srq_num);
  set_refusing<"ibv_import_dm">(ops.import_dm);
  set_refusing<"ibv_import_mr">(ops.import_mr);
  set_refusing<"ibv_import_pd">(ops.import_pd);
  set_refusing<"ibv_modify_cq">(ops.modify_cq);
  set_refusing<"ibv_modify_qp_rate_limit">(ops.modify_qp_rate_limit);
  set_refusing<"ibv_open_qp">(ops.open_qp);
  set_refusing<"ibv_open_xrcd">(ops.open_xrcd);
  set_refusing<"ibv_post_srq_ops">(ops.post_srq_ops);
  set_refusing<"ibv_query_ece">(ops.query_ece);
  set_refusing<"ibv_set_ece">(ops.set_ece);
}

}  // namespace metaroce::provider
