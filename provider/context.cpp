#include "provider/context.hpp"

#include <fcntl.h>
#include <rdma/ib_user_verbs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>

#include "provider/callbacks.hpp"
#include "provider/cq.hpp"

namespace metaroce::provider {
namespace {

// What libibverbs allocates for us.
struct Allocation {
  ibv_context verbs;
  std::atomic<Context*> context;
};

Allocation* allocation_of(ibv_context* context) { return reinterpret_cast<Allocation*>(context); }

void release(ibv_context* verbs) {
  delete allocation_of(verbs)->context.load();
  Libibverbs::of(verbs->device).delete_context(verbs);
}

int open_async_pipe(ibv_context& verbs) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return -1;
  verbs.async_fd = ends[0];
  return ends[1];
}

// A QP and the port have the most types of async event.
constexpr size_t most_event_types = 8;

const void* port_element() { return reinterpret_cast<void*>(uintptr_t{only_port}); }

// An object's cookie is its verbs structure.
void raise_async_event(void* context, ibv_event_type type, void* cookie) {
  if (type == IBV_EVENT_GID_CHANGE) static_cast<Context*>(context)->gids.changed();
  static_cast<Context*>(context)->async_events.push(cookie ? cookie : port_element(), type);
}

constexpr metaroce_shim_host host{
    sizeof(metaroce_shim_host), raise_completion_event, raise_async_event, visit_planes, visit_profile, warn};

Context* make_context(ibv_context* verbs) { return new Context(*verbs); }

// `size` is that of the caller's structure, which may be older or newer than ours.
int query_device(ibv_context* verbs, const ibv_query_device_ex_input*, ibv_device_attr_ex* out, size_t size) {
  ibv_device_attr_ex attr{.orig_attr = context_of(verbs).limits.device};
  attr.orig_attr.node_guid = attr.orig_attr.sys_image_guid =
      Libibverbs::of(verbs->device).get_device_guid(verbs->device);
  attr.orig_attr.max_pkeys = 1;
  attr.orig_attr.phys_port_cnt = 1;
  attr.phys_port_cnt_ex = 1;
  attr.device_cap_flags_ex = attr.orig_attr.device_cap_flags;
  attr.hca_core_clock = context_of(verbs).limits.clock_khz;
  attr.completion_timestamp_mask = attr.hca_core_clock ? UINT64_MAX : 0;
  std::memset(out, 0, size);
  std::memcpy(out, &attr, std::min(size, sizeof attr));
  return 0;
}

int query_port(ibv_context* verbs, uint8_t port, ibv_port_attr* out) {
  require(port == only_port, "the device has no port %u, only port 1", port);
  const Context& context = own_context_of(verbs);
  ibv_port_attr attr{};
  check(context.shim.query_port(context.nic, &attr, sizeof attr));
  attr.gid_tbl_len = GidTable::length;
  attr.pkey_tbl_len = 1;
  std::memcpy(out, &attr, Libibverbs::of(verbs->device).port_attr_size());
  return 0;
}

int query_rt_values(ibv_context* verbs, ibv_values_ex* values) {
  require((values->comp_mask & ~IBV_VALUES_MASK_RAW_CLOCK) == 0,
          "comp_mask asks for more than the raw clock");
  const Context& context = context_of(verbs);
  require(context.limits.clock_khz != 0, EOPNOTSUPP, "the device has no clock");
  // Programs expect all the ticks in `tv_nsec`, as hardware providers put them.
  if (values->comp_mask) values->raw_clock = {0, static_cast<long>(context.shim.read_clock(context.nic))};
  return 0;
}

}  // namespace

Context::Descriptor::Descriptor(int opened) : fd(opened) { check(fd >= 0 ? 0 : errno); }

Context::Descriptor::~Descriptor() { close(file.get()); }

Context::Context(ibv_context& verbs)
    : sink_(open("/dev/null", O_WRONLY | O_CLOEXEC)),
      async_write_end_(open_async_pipe(verbs)),
      async_events(verbs.async_fd, async_write_end_.fd, sink_.fd, sizeof(ib_uverbs_async_event_desc),
                   most_event_types),
      port_events_(async_events, port_element()) {
  std::array<char, 512> message{};
  const shim::Binding binding = binding_of(*verbs.device);
  const metaroce_shim_device device = binding.device();
  shim = ops_of(binding);
  if (const int error = shim.open(&device, &host, this, &nic, message.data(), message.size() - 1)) {
    // Programs report only that the device did not open.
    std::fprintf(stderr, "metaroce: %s\n", message[0] ? message.data() : std::strerror(error));
    throw os::Error(error);
  }
  start_reporting();
  shim.query_limits(nic, &limits);
  // What has no entry is not advertised.
  if (!shim.read_clock) limits.clock_khz = 0;
  if (!shim.alloc_window) {
    limits.device.max_mw = 0;
    limits.device.device_cap_flags &= ~(IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2A |
                                        IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_MEM_MGT_EXTENSIONS);
  }
  limits.device.device_cap_flags &= ~(IBV_DEVICE_XRC | IBV_DEVICE_AUTO_PATH_MIG | IBV_DEVICE_RESIZE_MAX_WR);
  limits.device.max_mcast_grp = limits.device.max_mcast_qp_attach = limits.device.max_total_mcast_qp_attach =
      0;
  if (!shim.create_srq) limits.device.max_srq = 0;
  verbs.num_comp_vectors = 1;
}

Context::~Context() { shim.close(nic); }

std::shared_ptr<EventQueue> Context::events_of(const ibv_comp_channel& channel) {
  const std::lock_guard lock(channels_mutex_);
  std::weak_ptr<EventQueue>& known = channels_[channel.fd];
  std::shared_ptr<EventQueue> queue = known.lock();
  if (!queue) {
    // The descriptor is both ends of a pipe.
    queue =
        std::make_shared<EventQueue>(channel.fd, channel.fd, sink_.fd, sizeof(ib_uverbs_comp_event_desc), 1);
    known = queue;
  }
  return queue;
}

Context& context_of(ibv_context* context) { return *allocation_of(context)->context; }

Context& own_context_of(ibv_context* verbs) {
  if (context_of(verbs).process == getpid()) return context_of(verbs);
  const std::lock_guard lock(renewal_mutex());
  // The parent's stays, for the objects that were inherited with it.
  if (context_of(verbs).process != getpid()) {
    const int inherited = verbs->async_fd;
    allocation_of(verbs)->context = make_context(verbs);
    close(inherited);
  }
  return context_of(verbs);
}

std::mutex& renewal_mutex() {
  static constinit std::mutex mutex;
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { std::construct_at(&mutex); });
  return mutex;
}

ibv_context* open_context(ibv_device* device, int command_fd) {
  ibv_context* verbs = Libibverbs::of(device).new_context(device, command_fd, sizeof(Allocation));
  if (!verbs) return nullptr;
  allocation_of(verbs)->context = entry<make_context>(verbs);
  if (allocation_of(verbs)->context) return verbs;
  const int error = errno;
  release(verbs);
  errno = error;
  return nullptr;
}

void add_context_verbs(verbs_context_ops& ops) {
  ops.free_context = release;
  ops.async_event = [](ibv_context* context, ibv_async_event*) {
    context_of(context).async_events.consumed();
  };
  ops.query_device_ex = query_device;
  ops.query_port = entry<query_port, "ibv_query_port">;
  ops.query_rt_values = entry<query_rt_values, "ibv_query_rt_values_ex">;
}

}  // namespace metaroce::provider
