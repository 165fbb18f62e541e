#include "backends/verbs/qp.hpp"

namespace metaroce::verbs {
namespace {

constexpr uint32_t number_mask = 0xffffff;

ibv_srq* create_srq(Handle* handle, const Pd& pd, const ibv_srq_attr& attr) {
  ibv_srq_init_attr init{handle, attr};
  return ibv_create_srq(pd.pd.get(), &init);
}

// It never signals all, since the body of a split write must not complete.
ibv_qp* create_qp(Handle* handle, const metaroce_shim_qp_init& init, const Pd& pd, const Cq& send_cq,
                  const Cq& recv_cq, const Srq* srq) {
  if (init.type == IBV_QPT_UD) throw os::Error(EOPNOTSUPP);
  if (init.source_qpn != 0) {
    const auto sibling = pd.nic.connections.find(init.source_qpn & number_mask);
    if (sibling == pd.nic.connections.end() || sibling->second->type != init.type) throw os::Error(EINVAL);
  }
  ibv_qp_init_attr_ex attr{handle, send_cq.cq.get(), recv_cq.cq.get(), srq ? srq->srq.get() : nullptr,
                           init.cap};
  if (init.type == IBV_QPT_RC) attr.cap.max_send_wr *= pieces;
  return create_driver_qp(attr, pd.pd.get(), init.source_qpn);
}

}  // namespace

Srq::Srq(Nic& nic, const Pd& pd, const ibv_srq_attr& attr, void* cookie)
    : Handle(nic, cookie), srq(own(create_srq(this, pd, attr), ibv_destroy_srq)) {}

Cq::Cq(Nic& nic, uint32_t depth, void* cookie)
    : Handle(nic, cookie),
      cq(own(ibv_create_cq(nic.context(), depth * pieces, static_cast<Handle*>(this), nic.channel(), 0),
             ibv_destroy_cq)) {}

int Cq::poll(int count, ibv_wc* completions) {
  const std::lock_guard lock(mutex_);
  int kept = 0;
  // A program takes a short answer to mean that the CQ is empty.
  for (bool has_more = true; has_more && kept < count;) {
    const int taken = ibv_poll_cq(cq.get(), count - kept, completions + kept);
    if (taken < 0) return kept != 0 ? kept : taken;
    const int end = kept + taken;
    has_more = end == count;
    for (int i = kept; i < end; ++i) {
      if (translate(completions[i])) completions[kept++] = completions[i];
    }
  }
  return kept;
}

bool Cq::translate(ibv_wc& completion) const {
  const auto qp = qps_.find(completion.qp_num);
  return qp != qps_.end() && (!SendQueue::is_send(completion) || qp->second->translate(completion));
}

void Cq::attach(uint32_t number, SendQueue& sends) {
  const std::lock_guard lock(mutex_);
  qps_[number] = &sends;
}

void Cq::detach(uint32_t number) {
  const std::lock_guard lock(mutex_);
  qps_.erase(number);
}

Qp::Qp(Nic& nic, const metaroce_shim_qp_init& init, const Pd& pd, Cq& send_cq, Cq& recv_cq, const Srq* srq)
    : Handle(nic, init.cookie),
      qp(own(create_qp(this, init, pd, send_cq, recv_cq, srq), ibv_destroy_qp)),
      connection(init.source_qpn != 0 ? nic.connections.at(init.source_qpn & number_mask)->shared_from_this()
                                      : std::make_shared<Connection>(nic, init.type, qp->qp_num)),
      sends(qp.get(), init.cap, init.signal_all != 0),
      send_cq_(send_cq),
      recv_cq_(recv_cq) {
  try {
    connection->tags.push_back(this);
    send_cq.attach(qp->qp_num, sends);
    recv_cq.attach(qp->qp_num, sends);
  } catch (...) {
    leave();
    throw;
  }
}

Qp::~Qp() { leave(); }

void Qp::leave() {
  send_cq_.detach(qp->qp_num);
  recv_cq_.detach(qp->qp_num);
  std::erase(connection->tags, this);
}

void Qp::modify(const ibv_qp_attr& attr, int mask, const metaroce_shim_path* path) {
  connection->modify(qp.get(), attr, mask, path);
  if ((mask & IBV_QP_STATE) == 0) return;
  for (Qp* tag : connection->tags) {
    if (attr.qp_state == IBV_QPS_RTR) tag->sends.set_strict(connection->is_strict());
    if (attr.qp_state == IBV_QPS_RESET && tag->query().qp_state == IBV_QPS_RESET) tag->sends.reset();
  }
}

ibv_qp_attr Qp::query() const {
  constexpr int wanted = IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                         IBV_QP_RQ_PSN | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                         IBV_QP_RNR_RETRY | IBV_QP_MIN_RNR_TIMER | IBV_QP_MAX_QP_RD_ATOMIC |
                         IBV_QP_MAX_DEST_RD_ATOMIC;
  ibv_qp_attr attr{};
  ibv_qp_init_attr init{};
  if (ibv_query_qp(qp.get(), &attr, wanted, &init) != 0) return {.qp_state = IBV_QPS_ERR};
  if (attr.qp_state == IBV_QPS_RESET) return attr;
  attr.port_num = 1;
  attr.ah_attr = connection->vector;
  return attr;
}

}  // namespace metaroce::verbs
