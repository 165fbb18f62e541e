#include "backends/verbs/nic.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>

#include "backends/verbs/send_queue.hpp"
#include "provider/metarocedv.h"

namespace metaroce::verbs {
namespace {

constexpr uint32_t most_planes = 16;  // The bits of an Active Port Set (§8.5.7).

Port port_of(const metaroce_shim_device& device) {
  if (const auto port = Port::of(device)) return *port;
  throw os::Error(ENODEV, std::string(device.interface) + " has no RDMA device any more; load its driver");
}

Owned<ibv_context> open_context(const std::string& name) {
  int count = 0;
  const std::unique_ptr<ibv_device*[], void (*)(ibv_device**)> list(ibv_get_device_list(&count),
                                                                    ibv_free_device_list);
  for (int i = 0; i < count; ++i) {
    if (name != list[i]->name) continue;
    if (ibv_context* const context = ibv_open_device(list[i])) return {context, ibv_close_device};
    const int error = errno;
    throw os::Error(error != 0 ? error : EIO, "cannot open " + name + ": " + std::strerror(error));
  }
  throw os::Error(ENODEV, "libibverbs does not list " + name + "; install its vendor's provider");
}

}  // namespace

Nic::Nic(const metaroce_shim_device& device, const metaroce_shim_host& host, void* cookie)
    : host(host),
      port(port_of(device)),
      cookie_(cookie),
      context_(open_context(port.device)),
      channel_(own(ibv_create_comp_channel(context()), ibv_destroy_comp_channel)) {
  find_limits();
  start_thread();
}

Nic::~Nic() {
  eventfd_write(stop_, 1);
  pthread_join(thread_, nullptr);
  close(stop_);
  while (!handles_.empty()) handles_.pop_back();
}

// Verbs cannot ask for inline data or tags, so these are tried.
void Nic::find_limits() {
  check(ibv_query_device(context(), &limits.device));
  limits.device.max_qp_wr = std::min(limits.device.max_qp_wr / pieces, SendQueue::max_depth);
  limits.device.max_cqe /= pieces;

  const auto pd = own(ibv_alloc_pd(context()), ibv_dealloc_pd);
  const auto cq = own(ibv_create_cq(context(), 4, nullptr, nullptr, 0), ibv_destroy_cq);
  const auto try_qp = [&](uint32_t inline_data, uint32_t source_qpn) {
    ibv_qp_init_attr_ex attr{.send_cq = cq.get(),
                             .recv_cq = cq.get(),
                             .cap = {1, 1, 1, 1, inline_data},
                             .qp_type = IBV_QPT_DRIVER};
    return Owned<ibv_qp>(create_driver_qp(attr, pd.get(), source_qpn), ibv_destroy_qp);
  };
  const auto qp = try_qp(0, 0);
  if (!qp) {
    throw os::Error(EOPNOTSUPP, port.device + " makes no MetaRoCE QP (IBV_QPT_DRIVER): " +
                                    std::strerror(errno) + "; take `verbs` out of the setting `backends`");
  }
  limits.max_inline_data = 1024;
  while (limits.max_inline_data != 0 && !try_qp(limits.max_inline_data, 0)) limits.max_inline_data /= 2;
  limits.max_tags = 256;
  while (limits.max_tags != 1 && !try_qp(0, METAROCEDV_TAG_QPN(qp->qp_num, limits.max_tags - 1))) {
    limits.max_tags /= 2;
  }

  metarocedv_device_attr own_limits{.max_planes = most_planes};
  metarocedv_query_device(context(), &own_limits, sizeof own_limits);
  limits.max_planes = own_limits.max_planes;
  is_software = metarocedv_set_qp_option(qp.get(), "rc_ordering", "true", nullptr, 0) == 0;
}

std::optional<ibv_gid_entry> Nic::find_gid(const ibv_gid& gid) {
  const auto matches = [&](const ibv_gid_entry& each) {
    return each.gid_type == IBV_GID_TYPE_ROCE_V2 && std::ranges::equal(each.gid.raw, gid.raw);
  };
  if (gids_are_stale_.exchange(false) || std::ranges::none_of(gids_, matches)) {
    gids_.resize(size_t{limits.device.phys_port_cnt} << 10);
    gids_.resize(std::max<ssize_t>(ibv_query_gid_table(context(), gids_.data(), gids_.size(), 0), 0));
    // Ports may share a link-local address.
    std::ranges::partition(gids_, [&](const auto& each) { return each.port_num == port.number; });
  }
  const auto found = std::ranges::find_if(gids_, matches);
  return found == gids_.end() ? std::nullopt : std::optional(*found);
}

// The thread takes none of the program's signals.
void Nic::start_thread() {
  for (const int descriptor : {channel_->fd, context_->async_fd})
    check(fcntl(descriptor, F_SETFL, O_NONBLOCK));
  stop_ = eventfd(0, EFD_CLOEXEC);
  check(stop_ < 0 ? errno : 0);
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const auto run = [](void* self) -> void* {
    static_cast<Nic*>(self)->relay_events();
    return nullptr;
  };
  const int error = pthread_create(&thread_, nullptr, run, this);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (error != 0) close(stop_);
  check(error);
}

// An object's destruction waits for the acks, so no event outlives its handle.
void Nic::relay_events() {
  std::array<pollfd, 3> watched{{{stop_, POLLIN}, {channel_->fd, POLLIN}, {context_->async_fd, POLLIN}}};
  while (poll(watched.data(), watched.size(), -1) < 0 || watched[0].revents == 0) {
    ibv_cq* cq = nullptr;
    void* handle = nullptr;
    if ((watched[1].revents & POLLIN) != 0 && ibv_get_cq_event(channel(), &cq, &handle) == 0) {
      host.completion(static_cast<Handle*>(handle)->cookie);
      ibv_ack_cq_events(cq, 1);
    }
    ibv_async_event event{};
    if ((watched[2].revents & POLLIN) != 0 && ibv_get_async_event(context(), &event) == 0) {
      relay(event);
      ibv_ack_async_event(&event);
    }
    // Those of a NIC that was unplugged stay ready.
    for (pollfd& each : watched) each.fd = (each.revents & ~POLLIN) != 0 ? -1 : each.fd;
  }
}

void Nic::relay(const ibv_async_event& event) {
  const auto raise = [&](void* handle) {
    host.async(cookie_, event.event_type, handle ? static_cast<Handle*>(handle)->cookie : nullptr);
  };
  switch (event.event_type) {
    case IBV_EVENT_CQ_ERR:
      return raise(event.element.cq->cq_context);
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED:
      return raise(event.element.srq->srq_context);
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
      return raise(event.element.qp->qp_context);
    case IBV_EVENT_GID_CHANGE:
      gids_are_stale_ = true;
      [[fallthrough]];
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR:
      if (event.element.port_num == port.number) raise(nullptr);
      return;
    case IBV_EVENT_DEVICE_FATAL:
      return raise(nullptr);
    default:
      return;
  }
}

}  // namespace metaroce::verbs
