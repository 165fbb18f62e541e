// Joins ids to connections: calls become messages, and notices become events.
#include <algorithm>

#include "kernel-abi/cm/manager.hpp"
#include "kernel-abi/cm/random.hpp"

namespace metaroce::cm {
namespace {

using kernel_abi::fail;
using State = Id::State;

constexpr uint8_t max_retry_count = 7;

uint32_t random_psn() { return random_number() & 0xffffff; }

std::vector<uint8_t> checked(const Id& id, Type type, std::span<const uint8_t> private_data) {
  if (private_data.size() > private_data_limit(type, id.datagram)) fail(EINVAL);
  return {private_data.begin(), private_data.end()};
}

Message message_for(Id& id, Type type, const rdma_ucm_conn_param& parameters, const rdma_ucm_ece& ece) {
  if (!parameters.valid) fail(EINVAL);
  auto private_data = checked(id, type, {parameters.private_data, parameters.private_data_len});
  Offer& offer = id.ours;
  offer.qp_number = parameters.qp_num & 0xffffff;
  offer.qkey = parameters.qkey ? parameters.qkey : udp_qkey;
  offer.ece_vendor = ece.vendor_id;
  offer.ece_options = ece.attr_mod;
  offer.responder_resources = parameters.responder_resources;
  offer.initiator_depth = parameters.initiator_depth;
  // The connecting end chooses this count for both.
  if (type == Type::request) offer.retry_count = std::min(parameters.retry_count, max_retry_count);
  offer.rnr_retry_count = std::min(parameters.rnr_retry_count, max_retry_count);
  offer.flow_control = parameters.flow_control;
  offer.srq = parameters.srq;
  return {.space = id.space,
          .datagram = id.datagram,
          .source = id.source,
          .destination = id.destination,
          .offer = offer,
          .private_data = std::move(private_data)};
}

// Only a connection within this host may name other addresses than those that it travels between.
bool is_plausible(const Peer& peer, const Message& request) {
  if (peer.local == peer.remote && is_loopback(request.destination.address)) return true;
  return request.source.address == peer.remote && request.destination.address == peer.local;
}

Event event_for(const Id& id, Notice notice, const Message& cause) {
  switch (notice) {
    case Notice::replied:
      return event_for(id, EventType::connect_response, 0, cause);
    case Notice::established:
      return event_for(id, EventType::established, 0, cause);
    case Notice::rejected:
      // The look-up of a UD QP has InfiniBand's statuses of its own: 1 is unsupported, 2 is rejected.
      if (id.datagram)
        return event_for(id, EventType::unreachable, cause.reason == Reason::no_listener ? 1 : 2, cause);
      return event_for(id, EventType::rejected, static_cast<int>(cause.reason), cause);
    case Notice::timed_out:
      return event_for(id, EventType::unreachable, -ETIMEDOUT);
    case Notice::disconnected:
      return event_for(id, EventType::disconnected);
    case Notice::time_wait_over:
      break;
  }
  return event_for(id, EventType::time_wait_exit);
}

}  // namespace

void Manager::connect(Id& id, const rdma_ucm_conn_param& parameters, const rdma_ucm_ece& ece) {
  if (id.state != State::route_resolved) fail(EINVAL);
  id.ours.psn = random_psn();
  Message request = message_for(id, Type::request, parameters, ece);
  id.token = connections_.connect({id.local->gid(), id.remote_gid}, std::move(request), now());
  id.state = State::connecting;
  by_token_[id.token] = &id;
}

void Manager::accept(Id& id, uint64_t uid, const rdma_ucm_conn_param& parameters, const rdma_ucm_ece& ece) {
  if (id.state == State::connecting && !parameters.valid) return establish(id);
  if (id.state != State::accepting || id.uid) fail(EINVAL);
  if (!connections_.accept(id.token, message_for(id, Type::reply, parameters, ece), now())) fail(EINVAL);
  id.uid = uid;
  if (id.datagram) id.services.clear();
}

void Manager::reject(Id& id, Reason reason, std::span<const uint8_t> private_data) {
  if (reason == Reason::none) reason = Reason::program;
  if (reason != Reason::program && reason != Reason::vendor_option) fail(EINVAL);
  Message rejection{.reason = reason, .private_data = checked(id, Type::reject, private_data)};
  if (!connections_.reject(id.token, std::move(rejection), now())) fail(EINVAL);
}

void Manager::establish(Id& id) {
  if (!connections_.establish(id.token, now()))
    fail(id.state == State::accepting && id.uid ? EISCONN : EINVAL);
}

void Manager::disconnect(Id& id) {
  if (!id.token) fail(EINVAL);
  connections_.disconnect(id.token, now());
}

void Manager::disconnect_all() {
  for (const auto& [token, id] : by_token_) connections_.release(token, now());
}

void Manager::progress() {
  take_kernels_events();
  network_.receive(
      [&](const Peer& from, const Message& message) { connections_.receive(from, message, now()); });
  connections_.expire(now());
}

Token Manager::new_token() { return random_number() | 1; }

Admission Manager::admit(Token token, const Peer& peer, const Message& request) {
  Id* const listener = is_plausible(peer, request) ? listener_for(request) : nullptr;
  if (!listener) return Admission::no_listener;
  if (listener->room == 0) return Admission::busy;

  Id id{.space = listener->space,
        .datagram = listener->datagram,
        .state = State::accepting,
        .ack_timeout = listener->ack_timeout,
        .source = request.destination,
        .destination = request.source,
        .remote_gid = peer.remote,
        .services = listener->services,
        .token = token,
        .theirs = request.offer};
  try {
    id.local = network_.attachment_of(peer.local);
    if (!id.local) return Admission::no_listener;
    id.ours.mtu = std::min<uint8_t>(network_.carrier(id.local->device).mtu(), request.offer.mtu);
  } catch (const std::runtime_error&) {
    return Admission::busy;  // Out of descriptors, perhaps for a moment only.
  }
  id.ours.psn = random_psn();
  id.ours.retry_count = request.offer.retry_count;
  id.ours.traffic_class =
      listener->ours.traffic_class ? listener->ours.traffic_class : request.offer.traffic_class;

  Event event = event_for(*(by_token_[token] = &add(std::move(id))), EventType::connect_request, 0, request);
  event.owner = listener->handle;
  --listener->room;
  listener->channel->push(event);
  return Admission::admitted;
}

void Manager::notify(Token token, Notice notice, const Message& cause) {
  Id& id = *by_token_.at(token);
  id.services.clear();
  if (notice == Notice::replied) id.theirs = cause.offer;
  // librdmacm has no name for a request until it accepts it, and then that call fails.
  if (id.uid) id.channel->push(event_for(id, notice, cause));
}

}  // namespace metaroce::cm
