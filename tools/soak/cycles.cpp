// Makes and destroys connections and regions, with both ends in this process and the packets through UDP.
// It takes orders on its input:
//
//   cycles N    N times: connect two new QPs, move and check bytes, and destroy everything
//   cm N        the same through librdmacm
//   qps N       connect N QPs in pairs, send a Write over each, and destroy them
//   regions N   register N regions, send a Write into each, and deregister them
//   weigh 0     nothing
//
// and answers each with a line of JSON: the seconds that it took, and what the process held afterwards or,
// for `qps` and `regions`, at the peak.
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <iostream>
#include <numeric>
#include <vector>

#include "tools/lab/verbs.hpp"
#include "tools/soak/weight.hpp"

namespace metaroce::soak {
namespace {

using namespace lab;

constexpr ibv_qp_cap small_queues{4, 4, 1, 1, 0};

// Takes new bytes through a Send, a Write and a Read, each of several packets.
void transfer(ibv_qp* near, ibv_qp* far) {
  constexpr uint32_t size = 10'000;
  static std::array<uint8_t, 4 * size> memory;
  static uint8_t first_byte = 0;
  std::iota(memory.begin(), memory.begin() + size, ++first_byte);
  const auto region_of = [](ibv_qp* qp) {
    return Owned<ibv_mr>(checked(ibv_reg_mr(qp->pd, memory.data(), memory.size(), all_access), "ibv_reg_mr"));
  };
  const Owned<ibv_mr> own = region_of(near), other = region_of(far);
  const auto quarter = [](const Owned<ibv_mr>& region, int n) {
    return part_of(region.get(), n * size, size);
  };

  ibv_sge inbox = quarter(other, 1);
  post(far, ibv_recv_wr{.sg_list = &inbox, .num_sge = 1});
  post(near, IBV_WR_SEND, quarter(own, 0));
  await_completion(far->recv_cq);
  await_completion(near->send_cq);
  post(far, IBV_WR_RDMA_WRITE, inbox, quarter(own, 2).addr, own->rkey);
  await_completion(far->send_cq);
  post(near, IBV_WR_RDMA_READ, quarter(own, 3), quarter(other, 2).addr, other->rkey);
  await_completion(near->send_cq);
  if (!std::equal(memory.begin(), memory.begin() + size, memory.end() - size)) {
    throw std::runtime_error("a wrong byte");
  }
}

struct Pair {
  Pair(const Device& device, ibv_cq* near_cq, ibv_cq* far_cq)
      : near(device.make_qp(near_cq, small_queues)), far(device.make_qp(far_cq, small_queues)) {
    connect(near.get(), device.contact(far.get()), device.mtu());
    connect(far.get(), device.contact(near.get()), device.mtu());
  }

  Owned<ibv_qp> near, far;
};

void cycle(const Device& device) {
  const Owned<ibv_cq> near_cq = device.make_cq(4), far_cq = device.make_cq(4);
  const Pair pair(device, near_cq.get(), far_cq.get());
  transfer(pair.near.get(), pair.far.get());
}

rdma_cm_id* await_event(rdma_event_channel* channel, rdma_cm_event_type type) {
  rdma_cm_event* event = nullptr;
  succeed(rdma_get_cm_event(channel, &event), "rdma_get_cm_event");
  const rdma_cm_event copy = *event;
  rdma_ack_cm_event(event);
  if (copy.event != type) throw std::runtime_error(rdma_event_str(copy.event));
  return copy.id;
}

rdma_cm_id* new_id() {
  rdma_cm_id* id = nullptr;
  succeed(rdma_create_id(checked(rdma_create_event_channel(), "a channel"), &id, nullptr, RDMA_PS_TCP),
          "an id");
  return id;
}

rdma_cm_id* listen() {
  rdma_cm_id* const id = new_id();
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  succeed(rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&address)), "rdma_bind_addr");
  succeed(rdma_listen(id, 0), "rdma_listen");
  return id;
}

void cm_cycle() {
  static rdma_cm_id* const listener = listen();
  const auto add_qp = [](rdma_cm_id* id) {
    ibv_qp_init_attr wanted{.cap = small_queues, .qp_type = IBV_QPT_RC};
    succeed(rdma_create_qp(id, nullptr, &wanted), "rdma_create_qp");
  };
  rdma_cm_id* const near = new_id();
  rdma_event_channel* const channel = near->channel;
  succeed(rdma_resolve_addr(near, nullptr, rdma_get_local_addr(listener), 1000), "rdma_resolve_addr");
  await_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
  succeed(rdma_resolve_route(near, 1000), "rdma_resolve_route");
  await_event(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
  add_qp(near);
  succeed(rdma_connect(near, nullptr), "rdma_connect");
  rdma_cm_id* const far = await_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
  add_qp(far);
  succeed(rdma_accept(far, nullptr), "rdma_accept");
  for (rdma_cm_id* id : {near, far}) await_event(id->channel, RDMA_CM_EVENT_ESTABLISHED);
  transfer(near->qp, far->qp);
  for (rdma_cm_id* id : {near, far}) succeed(rdma_disconnect(id), "rdma_disconnect");
  for (rdma_cm_id* id : {near, far}) {
    await_event(id->channel, RDMA_CM_EVENT_DISCONNECTED);
    rdma_destroy_qp(id);
    succeed(rdma_destroy_id(id), "rdma_destroy_id");
  }
  rdma_destroy_event_channel(channel);
}

// With either number large, every QP carries a Write, and every region takes one.
void hold(const Device& device, size_t pair_count, size_t region_count) {
  const Owned<ibv_cq> cq = device.make_cq(4);
  uint64_t sent = 0;
  std::vector<uint64_t> words(region_count);
  const Owned<ibv_mr> source = device.make_region(&sent, sizeof sent);
  std::vector<Owned<ibv_mr>> regions;
  regions.reserve(region_count);
  for (uint64_t& word : words) regions.push_back(device.make_region(&word, sizeof word));
  std::vector<Pair> pairs;
  pairs.reserve(pair_count);
  while (pairs.size() < pair_count) pairs.emplace_back(device, cq.get(), cq.get());

  while (++sent <= std::max(2 * pair_count, region_count)) {
    const Pair& pair = pairs[sent / 2 % pair_count];
    const ibv_mr* const target = regions[sent % region_count].get();
    post((sent % 2 != 0 ? pair.near : pair.far).get(), IBV_WR_RDMA_WRITE,
         part_of(source.get(), 0, sizeof sent), reinterpret_cast<uintptr_t>(target->addr), target->rkey);
    await_completion(cq.get());
    if (words[sent % region_count] != sent) throw std::runtime_error("a wrong byte");
  }
  print_weight(std::cout);
}

void obey(const Device& device, const std::string& order, size_t count) {
  if (order == "qps" && count >= 2) return hold(device, count / 2, 1);
  if (order == "regions" && count >= 1) return hold(device, 1, count);
  if (order != "cycles" && order != "cm" && order != "weigh") {
    throw std::invalid_argument("cannot read the order " + order);
  }
  for (; count != 0; --count) order == "cm" ? cm_cycle() : cycle(device);
  print_weight(std::cout);
}

}  // namespace
}  // namespace metaroce::soak

int main() try {
  const metaroce::lab::Device device;
  std::string order;
  // Reading flushes the answer: the streams are tied.
  for (size_t count = 0; std::cin >> order >> count;) {
    const auto start = std::chrono::steady_clock::now();
    std::cout << '{';
    metaroce::soak::obey(device, order, count);
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    std::cout << ", \"seconds\": " << taken.count() << "}\n";
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "verbs-cycles: " << error.what() << '\n';
  return 1;
}
