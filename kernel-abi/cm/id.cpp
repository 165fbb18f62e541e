#include "kernel-abi/cm/id.hpp"

#include <algorithm>
#include <cstring>

#include "kernel-abi/error.hpp"

namespace metaroce::cm {
namespace {

using kernel_abi::fail;

constexpr uint8_t hop_limit = 64;

ib_uverbs_ah_attr address_vector(const Id& id) {
  ib_uverbs_ah_attr vector{.grh = {.sgid_index = id.local->gid_index,
                                   .hop_limit = hop_limit,
                                   .traffic_class = id.ours.traffic_class},
                           .is_global = 1,
                           .port_num = 1};
  std::ranges::copy(id.remote_gid.bytes, vector.grh.dgid);
  return vector;
}

// Like a kernel, it gives the program the whole field, padded with zeros.
void copy_private_data(auto& parameters, const Message& cause) {
  std::ranges::copy(cause.private_data, parameters.private_data);
  parameters.private_data_len = private_data_limit(cause.type, cause.datagram);
}

}  // namespace

std::vector<wire::Address> Id::addresses() const {
  if (!source.address.is_unspecified() || one_family) return {source.address};
  return {source.address, wire::Address::from_v4(source.address.bytes.data())};
}

std::optional<Name> name_of(const sockaddr_in6& address) {
  const uint16_t port = ntohs(address.sin6_port);
  switch (address.sin6_family) {
    case AF_UNSPEC:
      return std::nullopt;
    case AF_INET:
      return Name{
          {wire::Address::from_v4(reinterpret_cast<const char*>(&address) + offsetof(sockaddr_in, sin_addr)),
           port}};
    case AF_INET6:
      return Name{{wire::Address::from_bytes(&address.sin6_addr), port},
                  static_cast<int>(address.sin6_scope_id)};
    default:
      fail(EAFNOSUPPORT);
  }
}

sockaddr_in6 socket_address(const Id& id, const Endpoint& endpoint) {
  sockaddr_in6 address{.sin6_family = AF_INET6, .sin6_port = htons(endpoint.port)};
  if (endpoint.address.is_v4()) {
    sockaddr_in v4{.sin_family = AF_INET, .sin_port = address.sin6_port};
    std::memcpy(&v4.sin_addr, &endpoint.address.bytes[12], sizeof v4.sin_addr);
    std::memcpy(&address, &v4, sizeof v4);
  } else {
    std::ranges::copy(endpoint.address.bytes, address.sin6_addr.s6_addr);
    if (id.local && endpoint.address.is_link_local_v6())
      address.sin6_scope_id = id.local->device.interface.index;
  }
  return address;
}

rdma_ucm_query_route_resp route_of(const Id& id) {
  rdma_ucm_query_route_resp route{};
  route.ibdev_index = UINT32_MAX;  // librdmacm then finds the device by its GUID.
  if (id.state != Id::State::idle) route.src_addr = socket_address(id, id.source);
  if (id.state >= Id::State::address_resolved) route.dst_addr = socket_address(id, id.destination);
  if (!id.local) return route;

  std::memcpy(&route.node_guid, id.local->device.guid.data(), sizeof route.node_guid);
  route.port_num = 1;
  route.num_paths = id.state >= Id::State::route_resolved;
  constexpr uint8_t exactly = 2;
  ib_user_path_rec& path = route.ib_route[0];
  path = {.reversible = 1,
          .mtu = id.ours.mtu,
          .pkey = 0xffff,
          .hop_limit = hop_limit,
          .traffic_class = id.ours.traffic_class,
          .numb_path = 1,
          .mtu_selector = exactly};
  std::ranges::copy(id.local->gid().bytes, path.sgid);
  std::ranges::copy(id.remote_gid.bytes, path.dgid);
  return route;
}

ib_uverbs_qp_attr qp_attributes(const Id& id, uint32_t state) {
  if (!id.local) fail(EINVAL);
  ib_uverbs_qp_attr attributes{.qp_state = state, .port_num = 1};
  if (id.datagram || state == IBV_QPS_INIT) {
    attributes.qp_attr_mask =
        IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | (id.datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    attributes.qkey = udp_qkey;
    if (id.theirs) attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
    if (id.theirs && id.theirs->initiator_depth)
      attributes.qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
  } else if (id.theirs && state == IBV_QPS_RTR) {
    attributes.qp_attr_mask = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                              IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    attributes.ah_attr = address_vector(id);
    attributes.path_mtu = std::min(id.ours.mtu, id.theirs->mtu);
    attributes.dest_qp_num = id.theirs->qp_number;
    attributes.rq_psn = id.theirs->psn;
    attributes.max_dest_rd_atomic = id.theirs->initiator_depth;
  } else if (id.theirs && state == IBV_QPS_RTS) {
    attributes.qp_attr_mask = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                              IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    attributes.sq_psn = id.ours.psn;
    attributes.timeout = id.ack_timeout;
    attributes.retry_cnt = id.ours.retry_count;
    attributes.rnr_retry = id.theirs->rnr_retry_count;
    attributes.max_rd_atomic = id.theirs->responder_resources;
  } else {
    fail(EINVAL);
  }
  return attributes;
}

Event event_for(const Id& id, EventType type, int status, const Message& cause) {
  Event event{
      id.handle,
      {.id = id.handle, .event = static_cast<uint32_t>(type), .status = static_cast<uint32_t>(status)}};
  const Offer& offer = cause.offer;
  event.body.ece = {offer.ece_vendor, offer.ece_options};
  if (id.datagram) {
    auto& parameters = event.body.param.ud = {.qp_num = offer.qp_number, .qkey = offer.qkey};
    if (type == EventType::established) parameters.ah_attr = address_vector(id);
    copy_private_data(parameters, cause);
  } else {
    // The peer's depths are shown from our side: what it initiates, we respond to.
    event.body.param.conn = {.qp_num = offer.qp_number,
                             .srq = offer.srq,
                             .responder_resources = offer.initiator_depth,
                             .initiator_depth = offer.responder_resources,
                             .flow_control = offer.flow_control,
                             .retry_count = offer.retry_count,
                             .rnr_retry_count = offer.rnr_retry_count};
    copy_private_data(event.body.param.conn, cause);
  }
  return event;
}

}  // namespace metaroce::cm
