// The `verbs` back end: the shim's entries on a NIC whose own provider follows chapter 10. No exception gets
// past this file.
#include <cstring>

#include "backends/verbs/qp.hpp"
#include "transport/os/attempt.hpp"

struct metaroce_shim_nic : metaroce::verbs::Nic {
  using Nic::Nic;
};
struct metaroce_shim_pd : metaroce::verbs::Pd {
  using Pd::Pd;
};
struct metaroce_shim_cq : metaroce::verbs::Cq {
  using Cq::Cq;
};
struct metaroce_shim_srq : metaroce::verbs::Srq {
  using Srq::Srq;
};
struct metaroce_shim_qp : metaroce::verbs::Qp {
  using Qp::Qp;
};

namespace metaroce::verbs {
namespace {

using os::attempt;

template <class Call>
int on(Nic& nic, Call call, char* message = nullptr, size_t message_size = 0) noexcept {
  if (nic.is_inherited()) return EIO;
  const std::lock_guard lock(nic.mutex);
  return attempt(call, message, message_size);
}

template <class Kind>
void destroy(Kind* handle) {
  on(handle->nic, [&] { handle->nic.destroy(*handle); });
}

struct Region : Handle {
  Region(Nic& nic, Owned<ibv_mr> registered) : Handle(nic), mr(std::move(registered)) {
    nic.regions[mr->lkey] = this;
  }
  ~Region() override { nic.regions.erase(mr->lkey); }

  const Owned<ibv_mr> mr;
};

template <class Register>
int add_region(const metaroce_shim_region& region, metaroce_shim_keys* keys, Register enter) {
  Nic& nic = region.pd->nic;
  return on(nic, [&] {
    // A zero-based region has come with 0 as its `iova`.
    const unsigned access = region.access & ~(IBV_ACCESS_ZERO_BASED | IBV_ACCESS_MW_BIND);
    const ibv_mr& mr = *nic.make<Region>(own(enter(region.pd->pd.get(), access), ibv_dereg_mr))->mr;
    *keys = {mr.lkey, mr.rkey};
  });
}

int register_region(const metaroce_shim_region* region, metaroce_shim_keys* keys) {
  return add_region(*region, keys, [&](ibv_pd* pd, unsigned access) {
    return ibv_reg_mr_iova2(pd, region->address, region->length, region->iova, access);
  });
}

int register_dmabuf(const metaroce_shim_region* region, int fd, uint64_t offset, metaroce_shim_keys* keys) {
  return add_region(*region, keys, [&](ibv_pd* pd, unsigned access) {
    return ibv_reg_dmabuf_mr(pd, offset, region->length, region->iova, fd, static_cast<int>(access));
  });
}

int free_region(metaroce_shim_pd* pd, uint32_t lkey) {
  on(pd->nic, [&] { pd->nic.destroy(*pd->nic.regions.at(lkey)); });
  return 0;
}

int probe(const metaroce_shim_device* device) {
  return attempt([&] { check(Port::of(*device) ? 0 : ENODEV); });
}

int open_nic(const metaroce_shim_device* device, const metaroce_shim_host* host, void* cookie,
             metaroce_shim_nic** nic, char* message, size_t message_size) {
  return attempt([&] { *nic = new metaroce_shim_nic(*device, *host, cookie); }, message, message_size);
}

void close_nic(metaroce_shim_nic* nic) {
  if (!nic->is_inherited()) attempt([&] { delete nic; });
}

void query_limits(metaroce_shim_nic* nic, metaroce_shim_limits* limits) {
  const uint32_t size = limits->size;
  std::memcpy(limits, &nic->limits, std::min<size_t>(size, sizeof *limits));
  limits->size = size;
}

int query_port(metaroce_shim_nic* nic, ibv_port_attr* out, size_t size) {
  return on(*nic, [&] {
    ibv_port_attr port{};
    check(ibv_query_port(nic->context(), nic->port.number, &port));
    // A message has at most 65,536 packets (§2.3), and a program may choose the least path MTU.
    if (!nic->is_software) port.max_msg_sz = std::min(port.max_msg_sz, 65536U * 256);
    std::memcpy(out, &port, std::min(size, sizeof port));
  });
}

int create_qp(const metaroce_shim_qp_init* init, metaroce_shim_qp** qp, uint32_t* number) {
  Nic& nic = init->pd->nic;
  return on(nic, [&] {
    *qp = nic.make<metaroce_shim_qp>(*init, *init->pd, *init->send_cq, *init->recv_cq, init->srq);
    *number = (*qp)->qp->qp_num;
  });
}

int set_qp_option(metaroce_shim_qp* qp, const char* key, const char* value, char* message, size_t size) {
  return on(qp->nic, [&] { qp->connection->set_option(qp->qp.get(), key, value); }, message, size);
}

void list_counters(const metaroce_shim_device* device, void (*visit)(void*, const char*), void* argument) {
  attempt([&] {
    for (const std::string& name : Port::of(*device).value().counters()) visit(argument, name.c_str());
  });
}

int read_counter(const metaroce_shim_device* device, const char* name, uint64_t* value) {
  return attempt([&] {
    const auto port = Port::of(*device);
    const auto read = port ? port->counter(name) : std::nullopt;
    check(read ? 0 : ENOENT);
    *value = *read;
  });
}

constexpr metaroce_shim_ops ops{
    .version = METAROCE_SHIM_VERSION,
    .size = sizeof(metaroce_shim_ops),
    .name = "verbs",
    .probe = probe,
    .open = open_nic,
    .close = close_nic,
    .query_limits = query_limits,
    .query_port = query_port,

    .alloc_pd = [](metaroce_shim_nic* nic,
                   metaroce_shim_pd** pd) { return on(*nic, [&] { *pd = nic->make<metaroce_shim_pd>(); }); },
    .free_pd = destroy,
    .register_region = register_region,
    .free_region = free_region,

    .create_cq =
        [](metaroce_shim_nic* nic, uint32_t depth, int, void* cookie, metaroce_shim_cq** cq) {
          return on(*nic, [&] { *cq = nic->make<metaroce_shim_cq>(depth, cookie); });
        },
    .destroy_cq = destroy,
    .poll_cq = [](metaroce_shim_cq* cq, int count, ibv_wc* out, uint64_t*) { return cq->poll(count, out); },
    .arm_cq = [](metaroce_shim_cq* cq, int solicited) { ibv_req_notify_cq(cq->cq.get(), solicited); },

    .create_qp = create_qp,
    .modify_qp =
        [](metaroce_shim_qp* qp, const ibv_qp_attr* attr, int mask, const metaroce_shim_path* path) {
          return on(qp->nic, [&] { qp->modify(*attr, mask, path); });
        },
    .query_qp = [](metaroce_shim_qp* qp, ibv_qp_attr* attr) { on(qp->nic, [&] { *attr = qp->query(); }); },
    .destroy_qp = destroy,
    .post_send = [](metaroce_shim_qp* qp, ibv_send_wr* list,
                    ibv_send_wr** bad) { return qp->sends.post(list, bad, false); },
    // Every completion is in order, so a completion fence asks for nothing more.
    .post_recv = [](metaroce_shim_qp* qp, ibv_recv_wr* list, unsigned,
                    ibv_recv_wr** bad) { return ibv_post_recv(qp->qp.get(), list, bad); },

    .post_send_all = [](metaroce_shim_qp* qp,
                        ibv_send_wr* list) { return qp->sends.post(list, nullptr, true); },
    .register_dmabuf = register_dmabuf,
    .resize_cq =
        [](metaroce_shim_cq* cq, uint32_t depth) {
          return on(cq->nic, [&] { check(ibv_resize_cq(cq->cq.get(), depth * pieces)); });
        },

    .create_srq =
        [](metaroce_shim_pd* pd, const ibv_srq_attr* attr, void* cookie, metaroce_shim_srq** srq) {
          return on(pd->nic, [&] { *srq = pd->nic.make<metaroce_shim_srq>(*pd, *attr, cookie); });
        },
    .modify_srq =
        [](metaroce_shim_srq* srq, const ibv_srq_attr* attr, int mask) {
          ibv_srq_attr copy = *attr;
          return on(srq->nic, [&] { check(ibv_modify_srq(srq->srq.get(), &copy, mask)); });
        },
    .query_srq = [](metaroce_shim_srq* srq,
                    ibv_srq_attr* attr) { on(srq->nic, [&] { ibv_query_srq(srq->srq.get(), attr); }); },
    .destroy_srq = destroy,
    .post_srq_recv = [](metaroce_shim_srq* srq, ibv_recv_wr* list,
                        ibv_recv_wr** bad) { return ibv_post_srq_recv(srq->srq.get(), list, bad); },

    .set_qp_option = set_qp_option,
    .list_counters = list_counters,
    .read_counter = read_counter,
};

}  // namespace
}  // namespace metaroce::verbs

const metaroce_shim_ops* metaroce_shim_backend(uint32_t) { return &metaroce::verbs::ops; }
