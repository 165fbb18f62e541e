// The software NIC behind the shim's C ABI. No exception gets past this file.
#include <algorithm>
#include <cstdio>

#include "transport/nic/adapter.hpp"
#include "transport/nic/datagram_qp.hpp"
#include "transport/nic/limits.hpp"
#include "transport/nic/tag_qp.hpp"
#include "transport/os/attempt.hpp"
#include "transport/os/guard.hpp"
#include "transport/os/system.hpp"

namespace metaroce::nic {
namespace {

using Nic = metaroce_shim_nic;
using Pd = metaroce_shim_pd;
using os::attempt;

// A hardware provider makes no system call to post or poll, and rsockets counts on errno staying as it is.
struct KeptErrno {
  KeptErrno() = default;
  KeptErrno(const KeptErrno&) = delete;
  ~KeptErrno() { errno = before; }

  const int before = errno;
};

int refuse_inherited() { return os::refuse(EIO, "the object belongs to the parent of this forked process"); }

template <class Call>
int on(const Nic& nic, Call call, char* message = nullptr, size_t message_size = 0) noexcept {
  const KeptErrno kept;
  return nic.adapter->is_inherited() ? refuse_inherited() : attempt(call, message, message_size);
}

// The same for the data path, which reaches no cancellation point and catches for itself.
template <class Request, class Post>
int post(const Nic& nic, Request* list, Request** bad, Post call) noexcept {
  const KeptErrno kept;
  if (!nic.adapter->is_inherited()) return call();
  if (bad != nullptr) *bad = list;
  return refuse_inherited();
}

Cq& self(metaroce_shim_cq* handle) { return *static_cast<Cq*>(handle); }
Srq& self(metaroce_shim_srq* handle) { return *static_cast<Srq*>(handle); }
Qp& self(metaroce_shim_qp* handle) { return *static_cast<Qp*>(handle); }

template <class Handle>
void destroy(Handle* handle) {
  on(handle->nic, [&] { handle->nic.destroy(handle); });
}

int open_nic(const metaroce_shim_device* device, const metaroce_shim_host* host, void* cookie, Nic** opened,
             char* message, size_t message_size) {
  const auto open = [&] {
    std::unique_ptr<Nic> nic(new Nic{
        .adapter = Adapter::get(), .interface = device->interface, .events = *host, .cookie = cookie});
    nic->adapter->attach(*nic);
    *opened = nic.release();
  };
  return attempt(open, message, message_size);
}

void close_nic(Nic* nic) {
  on(*nic, [&] {
    nic->adapter->detach(*nic);
    // QPs use all the rest.
    std::erase_if(nic->resources, [](const auto& item) { return dynamic_cast<Qp*>(item.first) != nullptr; });
    nic->adapter->keys().remove_all(*nic);
    delete nic;
  });
}

int query_port(Nic* nic, ibv_port_attr* port, size_t) {
  return on(*nic, [&] {
    const auto ports = nic->adapter->ports();
    *port = ports->describe(ports->find(nic->index, nic->interface), nic->adapter->settings().planes.size());
  });
}

template <class Change>
int change_region(const metaroce_shim_region& region, Change change) {
  return on(region.pd->nic, [&] {
    if (!os::guard::is_mapped(region.address, region.length, (region.access & IBV_ACCESS_LOCAL_WRITE) != 0))
      return os::refuse(EFAULT, "the %zu bytes at %p are not all mapped with that access", region.length,
                        region.address);
    return change(region.pd->nic.adapter->keys());
  });
}

int register_region(const metaroce_shim_region* region, metaroce_shim_keys* made) {
  return change_region(*region, [&](Keys& keys) {
    made->lkey = made->rkey = keys.add_region(*region);
    return 0;
  });
}

int reregister_region(const metaroce_shim_region* region, metaroce_shim_keys* kept) {
  return change_region(*region, [&](Keys& keys) { return keys.replace_region(kept->lkey, *region); });
}

int alloc_window(Pd* pd, ibv_mw_type type, uint32_t* key) {
  return on(pd->nic, [&] { *key = pd->nic.adapter->keys().add_window(pd, type); });
}

int free_key(Pd* pd, uint32_t key) {
  if (pd->nic.adapter->is_inherited()) return 0;
  return attempt([&] { return pd->nic.adapter->keys().remove(key); });
}

int create_qp(const metaroce_shim_qp_init* init, metaroce_shim_qp** made, uint32_t* number) {
  Nic& nic = init->pd->nic;
  return on(nic, [&] {
    if (&init->send_cq->nic != &nic || &init->recv_cq->nic != &nic || (init->srq && &init->srq->nic != &nic))
      return refuse_inherited();
    Worker* const worker = init->source_qpn != 0
                               ? nic.adapter->worker_of(init->source_qpn)
                               : &nic.adapter->choose_worker(self(init->send_cq), self(init->recv_cq));
    if (worker == nullptr) return os::refuse(EINVAL, "source_qpn names no QP of this process");
    std::unique_ptr<Qp> qp;
    if (const auto lock = init->source_qpn != 0 ? worker->lock() : worker->lock_with_number();
        init->type == IBV_QPT_UD) {
      qp = std::make_unique<DatagramQp>(*init, *worker);
    } else {
      qp = TagQp::create(*init, *worker);
    }
    *number = qp->number();
    *made = nic.adopt(std::move(qp));
    return 0;
  });
}

template <class Kind, class Call>
int on_kind(metaroce_shim_qp* qp, Call call, char* message = nullptr, size_t message_size = 0) {
  auto* const kind = dynamic_cast<Kind*>(qp);
  return kind != nullptr ? on(qp->nic, [&] { return call(*kind); }, message, message_size) : EINVAL;
}

// It is built with the provider, so their structures have the same sizes. Its counters come from the monitor.
constexpr metaroce_shim_ops ops{
    .version = METAROCE_SHIM_VERSION,
    .size = sizeof(metaroce_shim_ops),
    .name = "software",
    .probe = [](const metaroce_shim_device*) { return 0; },
    .open = open_nic,
    .close = close_nic,
    .query_limits = [](Nic*, metaroce_shim_limits* out) { *out = limits(); },
    .query_port = query_port,

    .alloc_pd = [](Nic* nic,
                   Pd** pd) { return on(*nic, [&] { *pd = nic->adopt(std::make_unique<Pd>(*nic)); }); },
    .free_pd = destroy<Pd>,
    .register_region = register_region,
    .free_region = free_key,

    .create_cq =
        [](Nic* nic, uint32_t depth, int timestamps, void* cookie, metaroce_shim_cq** cq) {
          return on(*nic,
                    [&] { *cq = nic->adopt(std::make_unique<Cq>(*nic, depth, timestamps != 0, cookie)); });
        },
    .destroy_cq = destroy<metaroce_shim_cq>,
    .poll_cq =
        [](metaroce_shim_cq* cq, int count, ibv_wc* completions, uint64_t* timestamps) noexcept {
          const KeptErrno kept;
          return cq->nic.adapter->is_inherited() ? -EIO : self(cq).poll(count, completions, timestamps);
        },
    .arm_cq = [](metaroce_shim_cq* cq,
                 int solicited_only) { on(cq->nic, [&] { self(cq).arm(solicited_only != 0); }); },

    .create_qp = create_qp,
    .modify_qp =
        [](metaroce_shim_qp* qp, const ibv_qp_attr* attr, int mask, const metaroce_shim_path* path) {
          return on(qp->nic, [&] { return self(qp).modify(*attr, mask, path); });
        },
    .query_qp = [](metaroce_shim_qp* qp,
                   ibv_qp_attr* attr) { on(qp->nic, [&] { *attr = self(qp).query(); }); },
    .destroy_qp = destroy<metaroce_shim_qp>,
    .post_send =
        [](metaroce_shim_qp* qp, ibv_send_wr* list, ibv_send_wr** bad) {
          return post(qp->nic, list, bad, [&] { return self(qp).post_send(list, bad, false); });
        },
    .post_recv =
        [](metaroce_shim_qp* qp, ibv_recv_wr* list, unsigned flags, ibv_recv_wr** bad) {
          return post(qp->nic, list, bad, [&] { return self(qp).post_recv(list, flags, bad); });
        },

    .post_send_all =
        [](metaroce_shim_qp* qp, ibv_send_wr* list) {
          ibv_send_wr* bad = nullptr;
          return post(qp->nic, list, &bad, [&] { return self(qp).post_send(list, &bad, true); });
        },
    .reregister_region = reregister_region,
    .alloc_window = alloc_window,
    .free_window = free_key,
    .resize_cq = [](metaroce_shim_cq* cq,
                    uint32_t depth) { return on(cq->nic, [&] { return self(cq).resize(depth); }); },
    .read_clock = [](Nic*) { return static_cast<uint64_t>(now().time_since_epoch().count()); },

    .create_srq =
        [](Pd* pd, const ibv_srq_attr* attr, void* cookie, metaroce_shim_srq** srq) {
          return on(pd->nic, [&] { *srq = pd->nic.adopt(std::make_unique<Srq>(*pd, *attr, cookie)); });
        },
    .modify_srq = [](metaroce_shim_srq* srq, const ibv_srq_attr* attr,
                     int mask) { return on(srq->nic, [&] { return self(srq).modify(*attr, mask); }); },
    .query_srq = [](metaroce_shim_srq* srq,
                    ibv_srq_attr* attr) { on(srq->nic, [&] { *attr = self(srq).query(); }); },
    .destroy_srq = destroy<metaroce_shim_srq>,
    .post_srq_recv =
        [](metaroce_shim_srq* srq, ibv_recv_wr* list, ibv_recv_wr** bad) {
          return post(srq->nic, list, bad, [&] { return self(srq).post(list, bad); });
        },

    .set_qp_option =
        [](metaroce_shim_qp* qp, const char* key, const char* value, char* message, size_t size) {
          return on_kind<TagQp>(qp, [&](TagQp& tag) { return tag.set_option(key, value); }, message, size);
        },
    .set_unordered =
        [](metaroce_shim_qp* qp, int sends, int receives) {
          return on_kind<TagQp>(qp, [&](TagQp& tag) { return tag.set_unordered(sends != 0, receives != 0); });
        },
    .drain =
        [](Nic* nic, const ibv_gid* local, int drained) {
          return on(*nic, [&] { nic->adapter->drain(wire::Address::from_bytes(local->raw), drained != 0); });
        },
    .bind_service =
        [](metaroce_shim_qp* qp, uint32_t service) {
          return on_kind<DatagramQp>(qp, [&](DatagramQp& owner) {
            const auto lock = owner.worker().lock();
            return owner.worker().shard().bind_service(service, owner) ? 0 : EADDRINUSE;
          });
        },
    .unbind_service =
        [](metaroce_shim_qp* qp, uint32_t service) {
          on_kind<DatagramQp>(qp, [&](DatagramQp& owner) {
            const auto lock = owner.worker().lock();
            owner.worker().shard().unbind_service(service, owner);
          });
        },
};

}  // namespace
}  // namespace metaroce::nic

const metaroce_shim_ops* metaroce_shim_backend(uint32_t) { return &metaroce::nic::ops; }
