#include <unistd.h>

#include "tests/kernel-abi/rdma_cm.hpp"

namespace {

int bind(const Id& id, Address address) { return error_of(rdma_bind_addr(id.get(), address.get())); }

}  // namespace

TEST_CASE_METHOD(Pair, "a listener gets requests at its addresses, on the right device") {
  const auto [bound, target, device] =
      GENERATE(table<std::string, std::string, std::string>({{"0.0.0.0", "10.0.0.1", "metaroce_eth0"},
                                                             {"0.0.0.0", "10.1.0.1", "metaroce_eth1"},
                                                             {"10.1.0.1", "10.1.0.1", "metaroce_eth1"},
                                                             {"::", "fd00:1::1", "metaroce_eth1"},
                                                             {"::", "10.0.0.1", "metaroce_eth0"},
                                                             {"fd00::1", "fd00::1", "metaroce_eth0"},
                                                             {"127.0.0.1", "127.0.0.1", "metaroce_eth0"},
                                                             {"::", "::1", "metaroce_eth0"}}));
  CAPTURE(bound, target);
  const Id listener = server.listen(bound);
  const Id connecting = client.resolve({target, port_of(listener)});
  REQUIRE(connect(connecting) == 0);
  const Id accepted = establish(connecting);
  CHECK(connecting->verbs->device->name == device);
  CHECK(accepted->verbs->device->name == device);
  CHECK(text_of(rdma_get_local_addr(accepted.get())) == target);
  CHECK(text_of(rdma_get_peer_addr(accepted.get())) == text_of(rdma_get_local_addr(connecting.get())));
  CHECK(rdma_get_dst_port(accepted.get()) == rdma_get_src_port(connecting.get()));
}

TEST_CASE_METHOD(Pair, "a request that nobody listens for is rejected") {
  const Id exact = server.listen({"10.0.0.1", 4000});
  const Id other_space = server.listen({"0.0.0.0", 4001}, RDMA_PS_UDP);
  const Id only_v6 = server.create();
  CHECK(set_option(only_v6, RDMA_OPTION_ID_AFONLY, 1) == 0);
  CHECK(bind(only_v6, {"::", 4002}) == 0);
  CHECK(rdma_listen(only_v6.get(), 1) == 0);
  std::vector<Id> connecting;
  for (const uint16_t port : {4000, 4001, 4002}) connecting.push_back(client.resolve({"10.1.0.1", port}));
  for (const Id& id : connecting) REQUIRE(connect(id) == 0);
  for (size_t i = 0; i < connecting.size(); ++i) CHECK(client.expect(RDMA_CM_EVENT_REJECTED).status == 8);
  CHECK(!server.readable());
}

TEST_CASE_METHOD(Pair, "ports conflict as a socket's do, but not with sockets") {
  Id first = server.create();
  REQUIRE(bind(first, {"10.0.0.1", 4000}) == 0);
  CHECK(bind(first, {"10.0.0.1", 4001}) == EINVAL);
  for (const char* address : {"10.0.0.1", "0.0.0.0", "::"})
    CHECK(bind(server.create(), {address, 4000}) == EADDRINUSE);
  CHECK(bind(server.create(), {"10.1.0.1", 4000}) == 0);
  CHECK(bind(server.create(RDMA_PS_UDP), {"10.0.0.1", 4000}) == 0);
  CHECK(bind(server.create(), {"10.9.9.9", 4000}) == EADDRNOTAVAIL);
  const int tcp = socket(AF_INET, SOCK_STREAM, 0);
  CHECK(::bind(tcp, Address("10.0.0.1", 4000).get(), sizeof(sockaddr_in)) == 0);
  close(tcp);

  first.reset();
  const Id any = server.listen({"0.0.0.0", 4000});
  CHECK(bind(server.create(), {"10.1.0.1", 4000}) == EADDRINUSE);
}

TEST_CASE_METHOD(Pair, "ids that reuse an address share it until one listens") {
  const Id first = server.create(), second = server.create();
  for (const Id* id : {&first, &second}) {
    CHECK(set_option(*id, RDMA_OPTION_ID_REUSEADDR, 1) == 0);
    CHECK(bind(*id, {"0.0.0.0", 4000}) == 0);
  }
  CHECK(error_of(rdma_listen(first.get(), 1)) == 0);
  CHECK(error_of(rdma_listen(second.get(), 1)) == EADDRINUSE);
}

TEST_CASE_METHOD(Pair, "an address with no route is an event") {
  const Id id = client.create();
  CHECK(rdma_resolve_addr(id.get(), nullptr, Address("172.30.0.1", 1).get(), 1000) == 0);
  CHECK(client.expect(RDMA_CM_EVENT_ADDR_ERROR).status == -ENETUNREACH);
  CHECK(rdma_resolve_addr(id.get(), nullptr, Address("10.0.0.1", 1).get(), 1000) == 0);
  client.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
}

TEST_CASE_METHOD(Pair, "a source address chooses the device") {
  const Id id = client.create();
  CHECK(error_of(rdma_resolve_addr(id.get(), Address("fd00::1").get(), Address("10.0.0.1").get(), 1)) ==
        EINVAL);
  CHECK(rdma_resolve_addr(id.get(), Address("10.1.0.1").get(), Address("10.0.0.1").get(), 1000) == 0);
  client.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
  CHECK(id->verbs->device->name == std::string("metaroce_eth1"));
}

TEST_CASE_METHOD(Pair, "calls out of order and what is not built are refused") {
  const Id id = client.resolve({"10.0.0.1", 4000});
  CHECK(error_of(rdma_listen(id.get(), 1)) == EINVAL);
  CHECK(error_of(rdma_resolve_route(id.get(), 1)) == EINVAL);
  CHECK(error_of(rdma_disconnect(id.get())) == EINVAL);
  CHECK(error_of(rdma_reject(id.get(), nullptr, 0)) == EINVAL);
  CHECK(accept(id) == EINVAL);
  CHECK(set_option(id, RDMA_OPTION_ID_TOS, 1) == EINVAL);
  CHECK(set_option(id, RDMA_OPTION_ID_AFONLY, 1) == EINVAL);
  CHECK(set_option(id, 99, 1) == ENOSYS);
  CHECK(error_of(rdma_join_multicast(id.get(), Address("239.0.0.1").get(), nullptr)) == EOPNOTSUPP);
}
