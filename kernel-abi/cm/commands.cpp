#include "kernel-abi/cm/commands.hpp"

namespace metaroce::cm {
namespace {

using kernel_abi::Bytes;
using kernel_abi::fail;
using kernel_abi::Response;
using kernel_abi::take;

Space space_of(uint16_t port_space) {
  if (port_space == RDMA_PS_TCP) return Space::tcp;
  if (port_space == RDMA_PS_UDP) return Space::udp;
  if (port_space == RDMA_PS_IB) return Space::ib;
  if (port_space == RDMA_PS_IPOIB) return Space::ipoib;
  fail(EINVAL);
}

Name required(const sockaddr_in6& address) {
  const auto name = name_of(address);
  if (!name) fail(EINVAL);
  return *name;
}

template <class T>
T option_value(const rdma_ucm_set_option& option) {
  if (option.optlen != sizeof(T)) fail(EINVAL);
  if (!option.optval) fail(EFAULT);
  Bytes bytes(reinterpret_cast<const std::byte*>(option.optval), sizeof(T));
  return take<T>(bytes);
}

void set_option(Id& id, const rdma_ucm_set_option& option) {
  if (option.level != RDMA_OPTION_ID) fail(EOPNOTSUPP);
  switch (option.optname) {
    case RDMA_OPTION_ID_TOS:
      id.ours.traffic_class = option_value<uint8_t>(option);
      return;
    case RDMA_OPTION_ID_REUSEADDR:
      if (id.state == Id::State::listening) fail(EINVAL);
      id.reuse_address = option_value<int>(option) != 0;
      return;
    case RDMA_OPTION_ID_AFONLY:
      if (id.state > Id::State::bound) fail(EINVAL);
      id.one_family = option_value<int>(option) != 0;
      return;
    case RDMA_OPTION_ID_ACK_TIMEOUT:
      if (id.datagram || option_value<uint8_t>(option) > 31) fail(EINVAL);
      id.ack_timeout = option_value<uint8_t>(option);
      return;
    default:
      fail(ENOSYS);
  }
}

// One command, with its header taken off.
struct Call {
  Manager& manager;
  Channel& channel;
  uint32_t type;
  Bytes request;
  uint16_t room;

  Id& id(uint32_t handle) const { return manager.find(channel, handle); }

  // Gives the command to the id's twin, and leaves the id to the kernel from then on.
  void relay(const auto& command) {
    Id& target = id(command.id);
    if (const int error = manager.kernel().call(target.twin, type, command, room)) fail(error);
    target.is_kernels = true;
    target.port = nullptr;
  }

  // False: the id is ours.
  bool relays(const auto& command) {
    const bool is_kernels = id(command.id).is_kernels;
    if (is_kernels) relay(command);
    return is_kernels;
  }

  void create_id() {
    const auto command = take<rdma_ucm_create_id>(request);
    const Response<rdma_ucm_create_id_resp> response(command.response, room);
    const Space space = space_of(command.ps);
    const bool datagram = space == Space::ib ? command.qp_type == IBV_QPT_UD : space != Space::tcp;
    Id& made = manager.create(channel, command.uid, space, datagram);
    try {
      made.twin = manager.kernel().create(made.twins_uid(), command.ps, command.qp_type);
    } catch (...) {
      manager.destroy(made);
      throw;
    }
    response.give({made.handle});
  }

  void destroy_id() {
    const auto command = take<rdma_ucm_destroy_id>(request);
    Response<rdma_ucm_destroy_id_resp>(command.response, room).give({id(command.id).events_reported});
    manager.destroy(id(command.id));
  }

  void migrate_id(const FindChannel& find_channel) {
    const auto command = take<rdma_ucm_migrate_id>(request);
    const auto old_fd = static_cast<int>(command.fd);
    Channel& old = find_channel(old_fd);
    Id& moving = manager.find(old, command.id);
    Response<rdma_ucm_migrate_resp>(command.response, room).give({moving.events_reported});
    manager.migrate(moving, channel);
    old.settle(old_fd);
  }

  bool get_event() {
    const Response<rdma_ucm_event_resp> response(take<rdma_ucm_get_event>(request).response, room,
                                                 offsetof(rdma_ucm_event_resp, reserved));
    if (channel.empty()) return false;
    response.give(manager.take_event(channel));
    return true;
  }

  void bind_ip() {
    const auto command = take<rdma_ucm_bind_ip>(request);
    if (relays(command)) return;
    const Name name = required(command.addr);
    manager.is_for_kernel(id(command.id), name) ? relay(command) : manager.bind(id(command.id), name);
  }

  void resolve_ip() {
    const auto command = take<rdma_ucm_resolve_ip>(request);
    if (relays(command)) return;
    const auto source = name_of(command.src_addr);
    const Name destination = required(command.dst_addr);
    if (manager.is_for_kernel(id(command.id), source, destination)) return relay(command);
    manager.resolve_address(id(command.id), source, destination);
  }

  void resolve_route() {
    const auto command = take<rdma_ucm_resolve_route>(request, sizeof(uint32_t));
    if (!relays(command)) manager.resolve_route(id(command.id));
  }

  void query_route() {
    const auto command = take<rdma_ucm_query>(request);
    if (relays(command)) return;
    Response<rdma_ucm_query_route_resp>(command.response, room,
                                        offsetof(rdma_ucm_query_route_resp, ibdev_index))
        .give(route_of(id(command.id)));
  }

  void init_qp_attr() {
    const auto command = take<rdma_ucm_init_qp_attr>(request);
    if (relays(command)) return;
    Response<ib_uverbs_qp_attr>(command.response, room).give(qp_attributes(id(command.id), command.qp_state));
  }

  void listen() {
    const auto command = take<rdma_ucm_listen>(request);
    manager.listen(id(command.id), command.backlog);
  }

  void connect() {
    const auto command = take<rdma_ucm_connect>(request, offsetof(rdma_ucm_connect, ece));
    if (!relays(command)) manager.connect(id(command.id), command.conn_param, command.ece);
  }

  void accept() {
    const auto command = take<rdma_ucm_accept>(request, offsetof(rdma_ucm_accept, ece));
    Id& target = id(command.id);
    if (!target.is_kernels) return manager.accept(target, command.uid, command.conn_param, command.ece);
    rdma_ucm_accept for_twin = command;
    for_twin.uid = target.twins_uid();
    relay(for_twin);
    if (command.conn_param.valid) target.uid = command.uid;
  }

  void reject() {
    const auto command = take<rdma_ucm_reject>(request);
    if (relays(command)) return;
    manager.reject(id(command.id), Reason{command.reason}, {command.private_data, command.private_data_len});
  }

  void disconnect() {
    const auto command = take<rdma_ucm_disconnect>(request);
    if (!relays(command)) manager.disconnect(id(command.id));
  }

  void notify() {
    const auto command = take<rdma_ucm_notify>(request);
    if (relays(command)) return;
    if (command.event != IBV_EVENT_COMM_EST) fail(EINVAL);
    manager.establish(id(command.id));
  }

  void option() {
    const auto command = take<rdma_ucm_set_option>(request);
    if (relays(command)) return;
    Id& target = id(command.id);
    set_option(target, command);
    if (target.twin) manager.kernel().call(target.twin, type, command);
  }
};

}  // namespace

bool execute(Manager& manager, const FindChannel& find_channel, int fd, Bytes command) {
  const auto header = take<rdma_ucm_cmd_hdr>(command);
  if (header.in > command.size()) fail(EINVAL);
  Call call{manager, find_channel(fd), header.cmd, command.first(header.in), header.out};
  // clang-format off
  switch (header.cmd) {
    case RDMA_USER_CM_CMD_CREATE_ID:     call.create_id(); break;
    case RDMA_USER_CM_CMD_DESTROY_ID:    call.destroy_id(); break;
    case RDMA_USER_CM_CMD_MIGRATE_ID:    call.migrate_id(find_channel); break;
    case RDMA_USER_CM_CMD_GET_EVENT:     return call.get_event();
    case RDMA_USER_CM_CMD_BIND_IP:       call.bind_ip(); break;
    case RDMA_USER_CM_CMD_RESOLVE_IP:    call.resolve_ip(); break;
    case RDMA_USER_CM_CMD_RESOLVE_ROUTE: call.resolve_route(); break;
    case RDMA_USER_CM_CMD_QUERY_ROUTE:   call.query_route(); break;
    case RDMA_USER_CM_CMD_INIT_QP_ATTR:  call.init_qp_attr(); break;
    case RDMA_USER_CM_CMD_LISTEN:        call.listen(); break;
    case RDMA_USER_CM_CMD_CONNECT:       call.connect(); break;
    case RDMA_USER_CM_CMD_ACCEPT:        call.accept(); break;
    case RDMA_USER_CM_CMD_REJECT:        call.reject(); break;
    case RDMA_USER_CM_CMD_DISCONNECT:    call.disconnect(); break;
    case RDMA_USER_CM_CMD_NOTIFY:        call.notify(); break;
    case RDMA_USER_CM_CMD_SET_OPTION:    call.option(); break;
    // Multicast and InfiniBand addresses. librdmacm tries to bind one, and then keeps to the commands above.
    default:                             fail(EOPNOTSUPP);
  }
  // clang-format on
  return true;
}

}  // namespace metaroce::cm
