#include "provider/srq.hpp"

#include <algorithm>

#include "provider/pd.hpp"

namespace metaroce::provider {
namespace {

void check_depth(const Context& context, uint32_t depth) {
  require(depth >= 1 && std::cmp_less_equal(depth, context.limits.device.max_srq_wr),
          "max_wr is %u, and must be from 1 to %d", depth, context.limits.device.max_srq_wr);
}

ibv_srq* create_srq(ibv_pd* pd, ibv_srq_init_attr* init) {
  Context& context = own_context_of(pd->context);
  require(context.limits.device.max_srq != 0, EOPNOTSUPP, "the device has no SRQs");
  // The limit is armed only by ibv_modify_srq.
  const ibv_srq_attr attr{init->attr.max_wr, std::max(init->attr.max_sge, 1u), 0};
  check_depth(context, attr.max_wr);
  require(std::cmp_less_equal(attr.max_sge, context.limits.device.max_srq_sge), "max_sge is over %d",
          context.limits.device.max_srq_sge);
  auto srq = std::make_unique<Srq>();
  srq->shim = &context.shim;
  srq->quota = Use(context.srqs, context.limits.device.max_srq);
  srq->pd_use = Use(pd_of(pd).users);
  srq->async_events.emplace(context.async_events, static_cast<ibv_srq*>(srq.get()));
  check(context.shim.create_srq(nic_pd_of(pd), &attr, static_cast<ibv_srq*>(srq.get()), &srq->nic_srq));
  init->attr.max_sge = attr.max_sge;
  return srq.release();
}

int query_srq(ibv_srq* verbs, ibv_srq_attr* attr) {
  const Srq& srq = srq_of(verbs);
  srq.shim->query_srq(srq.nic_srq, attr);
  return 0;
}

int modify_srq(ibv_srq* verbs, ibv_srq_attr* attr, int mask) {
  const Srq& srq = srq_of(verbs);
  require((mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT)) == 0, "the mask %#x has unknown bits", mask);
  ibv_srq_attr next{};
  query_srq(verbs, &next);
  if (mask & IBV_SRQ_MAX_WR) next.max_wr = attr->max_wr;
  if (mask & IBV_SRQ_LIMIT) next.srq_limit = attr->srq_limit;
  check_depth(context_of(srq.context), next.max_wr);
  require(next.srq_limit <= next.max_wr, "srq_limit is over max_wr");
  check(srq.shim->modify_srq(srq.nic_srq, &next, mask));
  return 0;
}

int post_srq_recv(ibv_srq* verbs, ibv_recv_wr* list, ibv_recv_wr** bad) {
  const Srq& srq = srq_of(verbs);
  return reported("ibv_post_srq_recv", srq.shim->post_srq_recv(srq.nic_srq, list, bad));
}

int destroy_srq(ibv_srq* verbs) {
  Srq& srq = srq_of(verbs);
  require(srq.users == 0, EBUSY, "%d QPs still use it", srq.users.load());
  srq.shim->destroy_srq(srq.nic_srq);
  await_acks(srq, srq.events_completed, srq.async_events->withdraw());
  delete &srq;
  return 0;
}

}  // namespace

void add_srq_verbs(verbs_context_ops& ops) {
  ops.create_srq = entry<create_srq, "ibv_create_srq">;
  ops.query_srq = query_srq;
  ops.modify_srq = entry<modify_srq, "ibv_modify_srq">;
  ops.post_srq_recv = post_srq_recv;
  ops.destroy_srq = entry<destroy_srq, "ibv_destroy_srq">;
}

}  // namespace metaroce::provider
