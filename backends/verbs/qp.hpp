// The queues. Each is one of the NIC's.
#pragma once

#include "backends/verbs/connection.hpp"
#include "backends/verbs/send_queue.hpp"

namespace metaroce::verbs {

struct Pd : Handle {
  explicit Pd(Nic& nic) : Handle(nic), pd(own(ibv_alloc_pd(nic.context()), ibv_dealloc_pd)) {}

  const Owned<ibv_pd> pd;
};

struct Srq : Handle {
  Srq(Nic& nic, const Pd& pd, const ibv_srq_attr& attr, void* cookie);

  const Owned<ibv_srq> srq;
};

class Cq : public Handle {
 public:
  Cq(Nic& nic, uint32_t depth, void* cookie);

  int poll(int count, ibv_wc* completions);
  // Only the completions of attached QPs reach the program.
  void attach(uint32_t number, SendQueue& sends);
  void detach(uint32_t number);

  const Owned<ibv_cq> cq;

 private:
  bool translate(ibv_wc& completion) const;

  std::mutex mutex_;
  std::unordered_map<uint32_t, SendQueue*> qps_;
};

// One tag.
class Qp : public Handle {
 public:
  Qp(Nic& nic, const metaroce_shim_qp_init& init, const Pd& pd, Cq& send_cq, Cq& recv_cq, const Srq* srq);
  ~Qp() override;

  void modify(const ibv_qp_attr& attr, int mask, const metaroce_shim_path* path);
  ibv_qp_attr query() const;

  const Owned<ibv_qp> qp;
  const std::shared_ptr<Connection> connection;
  SendQueue sends;

 private:
  void leave();

  Cq &send_cq_, &recv_cq_;
};

}  // namespace metaroce::verbs
