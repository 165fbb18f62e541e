// How an id gets its addresses, its port and its device.
#include <algorithm>

#include "kernel-abi/cm/manager.hpp"
#include "kernel-abi/error.hpp"

namespace metaroce::cm {
namespace {

using kernel_abi::fail;
using State = Id::State;

wire::Address loopback_for(const wire::Address& address) {
  return *wire::Address::parse(address.is_v4() ? "127.0.0.1" : "::1");
}

// The addresses on which another id's port would be in the way of one on `address`.
void add_overlapping(std::vector<wire::Address>& all, const wire::Address& address) {
  if (!is_wildcard(address)) return all.push_back(wildcard_for(address));
  for (const netdev::Interface& interface : netdev::list_interfaces(netdev::Speeds::skip)) {
    std::ranges::copy_if(interface.addresses, std::back_inserter(all),
                         [&](const wire::Address& each) { return each.is_v4() == address.is_v4(); });
  }
}

// A wildcard or loopback address needs no device yet.
std::optional<Attachment> attach(Network& network, const Name& name) {
  const wire::Address& address = name.endpoint.address;
  if (is_wildcard(address)) return std::nullopt;
  auto found = network.attachment_of(address, name.interface);
  if (!found && !is_loopback(address)) fail(EADDRNOTAVAIL);
  return found;
}

}  // namespace

void Manager::claim_port(Id& id) {
  const std::vector<wire::Address> addresses = id.addresses();
  std::vector<wire::Address> overlapping;
  for (const wire::Address& address : addresses) add_overlapping(overlapping, address);
  id.port = Ports::bind(id.space, id.source.port, addresses, overlapping);
}

void Manager::bind(Id& id, const Name& name) {
  if (id.state != State::idle) fail(EINVAL);
  auto local = attach(network_, name);
  for (int tries = name.endpoint.port == 0 ? 16 : 1;; --tries) {
    if (tries == 0) fail(EADDRINUSE);
    id.source = name.endpoint;
    claim_port(id);
    if (bind_twin(id)) break;
    id.port = nullptr;
  }
  // Such ids share their port until one of them listens.
  if (id.reuse_address && name.endpoint.port != 0) id.port = nullptr;
  id.local = std::move(local);
  id.state = State::bound;
}

void Manager::resolve_address(Id& id, const std::optional<Name>& source, Name destination) {
  wire::Address& remote = destination.endpoint.address;
  if (id.state == State::idle) {
    const Name name = source.value_or(Name{{wildcard_for(remote)}});
    if (name.endpoint.address.is_v4() != remote.is_v4()) fail(EINVAL);
    if (name.endpoint.port != 0) {
      bind(id, name);
    } else {
      id.local = attach(network_, name);
      id.source = name.endpoint;
      id.port = ports_.lend(id.source.port);
      id.state = State::bound;
    }
  }
  if (id.state != State::bound || id.source.address.is_v4() != remote.is_v4()) fail(EINVAL);

  const bool choose = is_wildcard(id.source.address);
  if (is_wildcard(remote)) remote = choose ? loopback_for(remote) : id.source.address;
  if (!destination.interface && id.local) destination.interface = id.local->device.interface.index;
  // A connection to loopback stays on one GID, so it works on any device.
  const bool loopback = is_loopback(remote);
  const auto routed = loopback ? loopback_for(remote) : netdev::source_for(remote, destination.interface);
  if (!routed) return id.channel->push(event_for(id, EventType::address_error, -ENETUNREACH));
  if (choose) id.local = network_.attachment_of(*routed, destination.interface);
  if (loopback && !id.local) id.local = network_.first_attachment();
  if (!id.local) return id.channel->push(event_for(id, EventType::address_error, -ENODEV));

  if (choose) id.source.address = *routed;
  id.destination = destination.endpoint;
  id.remote_gid = loopback ? id.local->gid() : remote;
  id.state = State::address_resolved;
  id.twin = nullptr;
  id.channel->push(event_for(id, EventType::address_resolved));
}

void Manager::resolve_route(Id& id) {
  if (id.state != State::address_resolved) fail(EINVAL);
  id.ours.mtu = network_.carrier(id.local->device).mtu();
  id.state = State::route_resolved;
  id.channel->push(event_for(id, EventType::route_resolved));
}

void Manager::listen(Id& id, uint32_t backlog) {
  constexpr uint32_t max_backlog = 1024;
  if (backlog == 0 || backlog > max_backlog) backlog = max_backlog;
  if (id.is_kernels) {
    listen_by_twin(id, backlog);
    id.room = backlog;
    return;
  }
  if (id.state == State::idle) bind(id, {{*wire::Address::parse("0.0.0.0")}});
  if (id.state != State::bound) fail(EINVAL);
  if (!id.port) claim_port(id);
  const auto through = id.local ? id.local : network_.first_attachment();
  if (!through && !id.twin) fail(ENODEV);
  std::vector<std::shared_ptr<void>> services;
  for (const wire::Address& address : id.addresses()) {
    if (through)
      services.push_back(network_.bind(service_of(id.space, {address, id.source.port}), through->device));
  }
  listen_by_twin(id, backlog);
  id.announcement = Ports::announce(id.space, id.source);
  listeners_.push_back(&id);
  id.room = backlog;
  id.services = std::move(services);
  id.state = State::listening;
}

Id* Manager::listener_for(const Message& request) {
  const Endpoint& wanted = request.destination;
  const auto takes = [&](const wire::Address& each) {
    return each == wanted.address || each == wildcard_for(wanted.address);
  };
  const auto found = std::ranges::find_if(listeners_, [&](const Id* id) {
    return id->space == request.space && id->datagram == (request.datagram != 0) &&
           id->source.port == wanted.port && std::ranges::any_of(id->addresses(), takes);
  });
  return found == listeners_.end() ? nullptr : *found;
}

}  // namespace metaroce::cm
