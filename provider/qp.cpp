#include "provider/qp.hpp"

#include <algorithm>

#include "provider/cq.hpp"
#include "provider/pd.hpp"
#include "provider/qp_state.hpp"
#include "provider/srq.hpp"

namespace metaroce::provider {
namespace {

// What the QP gets of what was asked.
ibv_qp_cap granted_cap(const metaroce_shim_limits& limits, ibv_qp_cap cap, bool has_srq) {
  // Programs count on a little inline data without asking, as hardware has room for it anyway.
  cap.max_inline_data = std::max(cap.max_inline_data, std::min(limits.max_inline_data, 64u));
  cap.max_send_sge = std::max(cap.max_send_sge, 1u);
  cap.max_recv_sge = has_srq ? 0 : std::max(cap.max_recv_sge, 1u);
  if (has_srq) cap.max_recv_wr = 0;
  require(std::cmp_less_equal(std::max(cap.max_send_wr, cap.max_recv_wr), limits.device.max_qp_wr),
          "a queue holds at most %d requests", limits.device.max_qp_wr);
  require(std::cmp_less_equal(std::max(cap.max_send_sge, cap.max_recv_sge), limits.device.max_sge),
          "a request has at most %d scatter entries", limits.device.max_sge);
  require(cap.max_inline_data <= limits.max_inline_data, "max_inline_data is over %u",
          limits.max_inline_data);
  return cap;
}

// The `source_qpn` of a new tag, or 0 for a new QP.
uint32_t tag_number(const ibv_qp_init_attr_ex& attr) {
  if (!(attr.comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) || attr.create_flags == 0) return 0;
  require(attr.create_flags == IBV_QP_CREATE_SOURCE_QPN && attr.qp_type != IBV_QPT_UD, EOPNOTSUPP,
          "create_flags %#x are not supported", attr.create_flags);
  require(attr.source_qpn != 0, "source_qpn is 0");
  return attr.source_qpn;
}

// A tag need not name the PD, which is its QP's (§10.6.1).
ibv_pd* pd_for(const Context& context, const ibv_qp_init_attr_ex& attr, uint32_t tag_number) {
  if (attr.comp_mask & IBV_QP_INIT_ATTR_PD) return attr.pd;
  const auto sibling = context.tags.find(tag_number & 0xffffff);
  return sibling == context.tags.end() ? nullptr : sibling->second->verbs().pd;
}

ibv_qp* create_qp_ex(ibv_context* verbs, ibv_qp_init_attr_ex* attr) {
  constexpr uint32_t supported =
      IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  const ibv_qp_type type = attr->qp_type;
  require(type == IBV_QPT_RC || type == IBV_QPT_DRIVER || type == IBV_QPT_UD, EOPNOTSUPP,
          "qp_type %d is not RC, UD or DRIVER", type);
  require((attr->comp_mask & ~supported) == 0, EOPNOTSUPP, "comp_mask %#x is not supported",
          attr->comp_mask & ~supported);

  Context& context = own_context_of(verbs);
  const std::lock_guard lock(context.qp_mutex);
  const uint32_t source_qpn = tag_number(*attr);
  ibv_pd* pd = pd_for(context, *attr, source_qpn);
  const auto is_here = [verbs](const auto* object) { return object && object->context == verbs; };
  require(is_here(pd) && is_here(attr->send_cq) && is_here(attr->recv_cq),
          "the PD or a CQ is missing, or is of another context");
  require(!attr->srq || is_here(attr->srq), "the SRQ is of another context");
  require(source_qpn == 0 || context.limits.max_tags > 1, EOPNOTSUPP, "the device has no tags");

  auto qp = std::make_unique<Qp>();
  qp->verbs() = {.context = verbs,
                 .qp_context = attr->qp_context,
                 .pd = pd,
                 .send_cq = attr->send_cq,
                 .recv_cq = attr->recv_cq,
                 .srq = attr->srq,
                 .state = IBV_QPS_RESET,
                 .qp_type = type,
                 .mutex = PTHREAD_MUTEX_INITIALIZER,
                 .cond = PTHREAD_COND_INITIALIZER};
  qp->context = &context;
  qp->shim = &context.shim;
  qp->cap = granted_cap(context.limits, attr->cap, attr->srq);
  qp->signal_all = attr->sq_sig_all;
  qp->quota = Use(context.qps, context.limits.device.max_qp);
  qp->pd_use = Use(pd_of(pd).users);
  qp->send_cq_use = Use(cq_of(attr->send_cq).users);
  qp->recv_cq_use = Use(cq_of(attr->recv_cq).users);
  if (attr->srq) qp->srq_use = Use(srq_of(attr->srq).users);
  qp->async_events.emplace(context.async_events, &qp->verbs());
  if (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) enable_send_batch(*qp, attr->send_ops_flags);

  const metaroce_shim_qp_init init{.size = sizeof init,
                                   .type = type,
                                   .cookie = &qp->verbs(),
                                   .pd = nic_pd_of(pd),
                                   .send_cq = cq_of(attr->send_cq).nic_cq,
                                   .recv_cq = cq_of(attr->recv_cq).nic_cq,
                                   .srq = attr->srq ? srq_of(attr->srq).nic_srq : nullptr,
                                   .cap = qp->cap,
                                   .signal_all = qp->signal_all,
                                   .source_qpn = source_qpn};
  // Allocated first, so that nothing can fail once the NIC has the QP.
  auto listing = context.tags.extract(context.tags.emplace(0, qp.get()));
  check(context.shim.create_qp(&init, &qp->nic_qp, &qp->verbs().qp_num));
  listing.key() = qp->number();
  context.tags.insert(std::move(listing));
  attr->cap = qp->cap;
  return &qp.release()->verbs();
}

ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* attr) {
  ibv_qp_init_attr_ex extended{attr->qp_context, attr->send_cq,    attr->recv_cq,       attr->srq, attr->cap,
                               attr->qp_type,    attr->sq_sig_all, IBV_QP_INIT_ATTR_PD, pd};
  ibv_qp* qp = create_qp_ex(pd->context, &extended);
  attr->cap = extended.cap;
  return qp;
}

int query_qp(ibv_qp* verbs, ibv_qp_attr* attr, int, ibv_qp_init_attr* init) {
  const Qp& qp = qp_of(verbs);
  *attr = {};
  qp.shim->query_qp(qp.nic_qp, attr);
  attr->cur_qp_state = attr->qp_state;
  attr->cap = qp.cap;
  if (init) {
    *init = {verbs->qp_context, verbs->send_cq, verbs->recv_cq, verbs->srq, qp.cap,
             verbs->qp_type,    qp.signal_all};
  }
  return 0;
}

int post_send(ibv_qp* verbs, ibv_send_wr* list, ibv_send_wr** bad) {
  const Qp& qp = qp_of(verbs);
  return reported("ibv_post_send", qp.shim->post_send(qp.nic_qp, list, bad));
}

int post_recv(ibv_qp* verbs, ibv_recv_wr* list, ibv_recv_wr** bad) {
  const Qp& qp = qp_of(verbs);
  return reported("ibv_post_recv", qp.shim->post_recv(qp.nic_qp, list, 0, bad));
}

int destroy_qp(ibv_qp* verbs) {
  Qp& qp = qp_of(verbs);
  Context& context = *qp.context;
  {
    const std::lock_guard lock(context.qp_mutex);
    const auto [first, last] = context.tags.equal_range(qp.number());
    context.tags.erase(std::find_if(first, last, [&](const auto& tag) { return tag.second == &qp; }));
    qp.shim->destroy_qp(qp.nic_qp);
  }
  await_acks(*verbs, verbs->events_completed, qp.async_events->withdraw());
  delete &qp;
  return 0;
}

}  // namespace

void add_qp_verbs(verbs_context_ops& ops) {
  ops.create_qp = entry<create_qp, "ibv_create_qp">;
  ops.create_qp_ex = entry<create_qp_ex, "ibv_create_qp_ex">;
  ops.modify_qp = entry<modify_qp, "ibv_modify_qp">;
  ops.query_qp = query_qp;
  ops.post_send = post_send;
  ops.post_recv = post_recv;
  ops.destroy_qp = destroy_qp;
}

}  // namespace metaroce::provider
