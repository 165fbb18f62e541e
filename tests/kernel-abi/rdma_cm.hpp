// Stock librdmacm with both ends in one process, on a host that has 10.P.0.1 and fd00:P:0::1 on two planes.
#pragma once

#include <arpa/inet.h>
#include <poll.h>
#include <rdma/rdma_cma.h>

#include <memory>
#include <string>

#include "tests/support/catch.hpp"

inline int error_of(int result) { return result ? errno : 0; }

struct Address {
  Address(const std::string& text, uint16_t port = 0) {
    auto* const v4 = reinterpret_cast<sockaddr_in*>(&storage);
    storage.sin6_port = htons(port);
    storage.sin6_family = text.find(':') == std::string::npos ? AF_INET : AF_INET6;
    inet_pton(v4->sin_family, text.c_str(),
              v4->sin_family == AF_INET ? static_cast<void*>(&v4->sin_addr) : &storage.sin6_addr);
  }
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  sockaddr_in6 storage{};
};

inline std::string text_of(const sockaddr* address) {
  const void* const bytes =
      address->sa_family == AF_INET
          ? static_cast<const void*>(&reinterpret_cast<const sockaddr_in*>(address)->sin_addr)
          : &reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr;
  char text[INET6_ADDRSTRLEN] = "";
  inet_ntop(address->sa_family, bytes, text, sizeof text);
  return text;
}

struct DestroyId {
  void operator()(rdma_cm_id* id) const {
    if (id->qp) rdma_destroy_qp(id);
    rdma_destroy_id(id);
  }
};
using Id = std::unique_ptr<rdma_cm_id, DestroyId>;

struct Event : rdma_cm_event {
  std::string private_data;
};

struct Channel {
  std::unique_ptr<rdma_event_channel, void (*)(rdma_event_channel*)> channel{rdma_create_event_channel(),
                                                                             rdma_destroy_event_channel};

  bool readable(int milliseconds = 0) const {
    pollfd wanted{channel->fd, POLLIN};
    return poll(&wanted, 1, milliseconds) == 1;
  }

  Event expect(rdma_cm_event_type type) const {
    rdma_cm_event* event = nullptr;
    REQUIRE(readable(60'000));
    REQUIRE(rdma_get_cm_event(channel.get(), &event) == 0);
    const rdma_conn_param& given = event->param.conn;
    Event copy{*event, given.private_data
                           ? std::string(static_cast<const char*>(given.private_data), given.private_data_len)
                           : ""};
    rdma_ack_cm_event(event);
    if (copy.event == RDMA_CM_EVENT_TIMEWAIT_EXIT && type != copy.event) return expect(type);
    INFO(rdma_event_str(copy.event) << ", status " << copy.status);
    REQUIRE(copy.event == type);
    return copy;
  }

  Id create(rdma_port_space space = RDMA_PS_TCP) const {
    rdma_cm_id* id = nullptr;
    REQUIRE(rdma_create_id(channel.get(), &id, nullptr, space) == 0);
    return Id(id);
  }

  Id listen(Address address, rdma_port_space space = RDMA_PS_TCP, int backlog = 0) const {
    Id id = create(space);
    REQUIRE(error_of(rdma_bind_addr(id.get(), address.get())) == 0);
    REQUIRE(error_of(rdma_listen(id.get(), backlog)) == 0);
    return id;
  }

  Id resolve(Address address, rdma_port_space space = RDMA_PS_TCP) const {
    Id id = create(space);
    REQUIRE(error_of(rdma_resolve_addr(id.get(), nullptr, address.get(), 1000)) == 0);
    expect(RDMA_CM_EVENT_ADDR_RESOLVED);
    REQUIRE(error_of(rdma_resolve_route(id.get(), 1000)) == 0);
    expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
    return id;
  }
};

inline uint16_t port_of(const Id& id) { return ntohs(rdma_get_src_port(id.get())); }

// For an id with no QP of its own.
inline int connect(const Id& id, const std::string& data = "") {
  rdma_conn_param parameters{
      .private_data = data.data(), .private_data_len = static_cast<uint8_t>(data.size()), .qp_num = 5};
  return error_of(rdma_connect(id.get(), &parameters));
}

inline int accept(const Id& id, const std::string& data = "") {
  rdma_conn_param parameters{
      .private_data = data.data(), .private_data_len = static_cast<uint8_t>(data.size()), .qp_num = 6};
  return error_of(rdma_accept(id.get(), &parameters));
}

template <class T>
int set_option(const Id& id, int name, T value) {
  return error_of(rdma_set_option(id.get(), RDMA_OPTION_ID, name, &value, sizeof value));
}

struct Pair {
  Channel server;
  Channel client;

  // Finishes what `connect` began, and returns the accepting id.
  Id establish(const Id& connecting) const {
    Id accepted(server.expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
    REQUIRE(accept(accepted) == 0);
    client.expect(RDMA_CM_EVENT_CONNECT_RESPONSE);
    REQUIRE(rdma_establish(connecting.get()) == 0);
    server.expect(RDMA_CM_EVENT_ESTABLISHED);
    return accepted;
  }
};
