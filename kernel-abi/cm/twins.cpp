// Which ids are the kernel's, and what those that are both need.
#include "kernel-abi/cm/manager.hpp"

namespace metaroce::cm {

namespace {

using State = Id::State;

// The kernel gives the second for a wildcard address.
bool says_taken(int error) { return error == EADDRINUSE || error == EADDRNOTAVAIL; }

}  // namespace

bool Manager::is_for_kernel(const Id& id, const Name& source) {
  const wire::Address& address = source.endpoint.address;
  return id.twin && id.state <= State::bound && !is_wildcard(address) && !is_loopback(address) &&
         !network_.attachment_of(address, source.interface);
}

bool Manager::is_for_kernel(const Id& id, const std::optional<Name>& source, const Name& destination) {
  if (!id.twin) return false;
  if (id.state == State::idle && source && !is_wildcard(source->endpoint.address))
    return is_for_kernel(id, *source);
  const auto routed = netdev::source_for(destination.endpoint.address, destination.interface);
  return routed && is_for_kernel(id, Name{{*routed}, destination.interface});
}

// False: the port is taken there.
bool Manager::bind_twin(Id& id) {
  if (!id.twin) return true;
  const rdma_ucm_bind_ip command{.addr = socket_address(id, id.source)};
  const int error =
      is_wildcard(id.source.address) ? kernel_.call(id.twin, RDMA_USER_CM_CMD_BIND_IP, command) : ENODEV;
  if (says_taken(error)) return false;
  if (error != 0) id.twin = nullptr;
  return true;
}

void Manager::listen_by_twin(Id& id, uint32_t backlog) {
  if (!id.twin) return;
  const int error = kernel_.call(id.twin, RDMA_USER_CM_CMD_LISTEN, rdma_ucm_listen{.backlog = backlog});
  if (says_taken(error) || (error != 0 && id.is_kernels)) kernel_abi::fail(error);
  if (error != 0) id.twin = nullptr;
}

void Manager::take_kernels_events() {
  while (const auto body = kernel_.next_event()) {
    const bool is_request = body->event == static_cast<uint32_t>(EventType::connect_request);
    // If it is dropped, the kernel rejects it.
    Kernel::Twin request = is_request ? kernel_.adopt(body->id) : nullptr;
    const auto found = ids_.find(body->uid - 1);
    if (found == ids_.end() || (is_request && found->second.room == 0)) continue;
    Id& owner = found->second;
    Event event{owner.handle, *body};
    event.body.id = is_request ? add({.twin = std::move(request), .is_kernels = true}).handle : owner.handle;
    owner.room -= is_request;
    owner.channel->push(event);
  }
}

}  // namespace metaroce::cm
