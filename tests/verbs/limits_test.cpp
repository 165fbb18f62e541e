// Each limit that the device reports holds at its value, and refuses one more.
#include "tests/verbs/test_case.hpp"

namespace metaroce::test {
namespace {

// Makes objects until one is refused, and expects `limit` of them.
template <typename Make>
void check_count(int limit, Make make) {
  std::vector<Owned<std::remove_pointer_t<decltype(make())>>> made;
  made.reserve(limit);
  while (std::ssize(made) < limit) made.emplace_back(make());
  CHECK(refusal(make()) == ENOMEM);
  made.pop_back();
  CHECK_NOTHROW(made.emplace_back(make()));
}

TEST_CASE("Numbers of objects", "[limits]") {
  const Device device;
  const ibv_device_attr& limits = device.limits;
  const Pages pages(4096);
  SECTION("PDs") {
    check_count(limits.max_pd - 1, [&] { return ibv_alloc_pd(device.context); });
  }
  SECTION("regions") {
    check_count(limits.max_mr, [&] { return ibv_reg_mr(device.pd, pages.data(), 1, 0); });
  }
  SECTION("windows") {
    check_count(limits.max_mw, [&] { return ibv_alloc_mw(device.pd, IBV_MW_TYPE_2); });
  }
  SECTION("address handles") {
    ibv_ah_attr vector = device.vector();
    check_count(limits.max_ah, [&] { return ibv_create_ah(device.pd, &vector); });
  }
  SECTION("CQs") {
    check_count(limits.max_cq, [&] { return device.make_cq(1); });
  }
  SECTION("SRQs") {
    ibv_srq_init_attr attr{.attr = {1, 1}};
    check_count(limits.max_srq, [&] { return ibv_create_srq(device.pd, &attr); });
  }
  SECTION("QPs") {
    const Endpoint first(device, {.cap = {1, 1, 1, 1}});
    ibv_qp_init_attr_ex attr = first.init_attr();
    check_count(limits.max_qp - 1, [&] { return ibv_create_qp_ex(device.context, &attr); });
  }
}

TEST_CASE("Sizes of a QP", "[limits]") {
  const Device device;
  const Endpoint model(device);
  const std::pair<uint32_t ibv_qp_cap::*, uint32_t> sizes[] = {
      {&ibv_qp_cap::max_send_wr, device.limits.max_qp_wr},
      {&ibv_qp_cap::max_recv_wr, device.limits.max_qp_wr},
      {&ibv_qp_cap::max_send_sge, device.limits.max_sge},
      {&ibv_qp_cap::max_recv_sge, device.limits.max_sge},
      {&ibv_qp_cap::max_inline_data, device.extras.max_inline_data}};
  for (const auto& [field, limit] : sizes) {
    ibv_qp_init_attr_ex attr = model.init_attr();
    attr.cap.*field = limit;
    const Owned qp = ibv_create_qp_ex(device.context, &attr);
    CHECK(attr.cap.*field == limit);
    for (const uint32_t too_much : {limit + 1, UINT32_MAX}) {
      attr.cap.*field = too_much;
      CHECK(refusal(ibv_create_qp_ex(device.context, &attr)) == EINVAL);
    }
  }
}

TEST_CASE("A QP that asks for nothing gets a scatter entry and 64 inline bytes, and is told", "[limits]") {
  const Device device;
  const ibv_qp_cap cap = Endpoint(device, {.cap = {}}).query().cap;
  CHECK(cap.max_send_sge == 1);
  CHECK(cap.max_recv_sge == 1);
  CHECK(cap.max_inline_data == 64);
}

TEST_CASE("Sizes of CQs and SRQs", "[limits]") {
  const Device device;
  const Owned cq = device.make_cq(device.limits.max_cqe);
  CHECK(cq->cqe == device.limits.max_cqe);
  for (const int depth : {-1, 0, device.limits.max_cqe + 1}) {
    CHECK(refusal(device.make_cq(depth)) == EINVAL);
    CHECK(ibv_resize_cq(cq, depth) == EINVAL);
  }
  CHECK(refusal(ibv_create_cq(device.context, 1, nullptr, nullptr, device.context->num_comp_vectors)) ==
        EINVAL);

  const uint32_t depth = device.limits.max_srq_wr, entries = device.limits.max_srq_sge;
  ibv_srq_init_attr attr{.attr = {depth, entries}};
  const Owned srq = ibv_create_srq(device.pd, &attr);
  for (const ibv_srq_attr& bad : {ibv_srq_attr{depth + 1, 1}, {1, entries + 1}, {0, 1}}) {
    attr.attr = bad;
    CHECK(refusal(ibv_create_srq(device.pd, &attr)) == EINVAL);
  }
}

TEST_CASE("The deepest queues take and complete that many requests", "[limits]") {
  const Device device;
  const uint32_t depth = device.limits.max_qp_wr;
  const Pair pair(device, {.cap = {depth, depth, 1, 1}, .cq_depth = device.limits.max_qp_wr});
  // Without receives, no send can complete and make room.
  for (uint32_t id = 0; id < depth; ++id) pair.requester.post(send(pair.local.sge(4)).id(id));
  CHECK(pair.requester.try_post(send(pair.local.sge(4))) == ENOMEM);
  for (uint32_t id = 0; id < depth; ++id) pair.requester.receive({}, id);
  CHECK(pair.requester.try_receive() == ENOMEM);

  for (uint32_t id = 0; id < depth; ++id) pair.responder.receive({pair.remote.sge(4)}, id);
  uint32_t in_order = 0;
  for (uint32_t id = 0; id < depth; ++id) {
    in_order += pair.requester.done().wr_id == id && pair.responder.done().wr_id == id;
  }
  CHECK(in_order == depth);
}

TEST_CASE("The longest scatter lists and inline data are carried", "[limits]") {
  const Device device;
  const uint32_t entries = device.limits.max_sge, bytes = device.extras.max_inline_data;
  const Pair pair(device, {.cap = {4, 4, entries, entries, bytes}});
  const auto pieces = [](const Buffer& buffer, uint32_t count) {
    std::vector<ibv_sge> list(count);
    for (uint32_t index = 0; index < count; ++index) list[index] = buffer.sge(700, index * 700);
    return list;
  };

  CHECK(pair.responder.try_receive(pieces(pair.remote, entries + 1)) == EINVAL);
  CHECK(pair.requester.try_post(Request(IBV_WR_SEND, pieces(pair.local, entries + 1))) == EINVAL);
  pair.responder.receive(pieces(pair.remote, entries));
  REQUIRE(pair.requester.run(Request(IBV_WR_SEND, pieces(pair.local, entries))) == IBV_WC_SUCCESS);
  CHECK(pair.responder.done().byte_len == entries * 700);
  CHECK(pair.remote.matches(pair.local, entries * 700));

  const unsigned flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE;
  CHECK(pair.requester.try_post(write(pair.local.sge(bytes + 1)).at(pair.remote).flags(flags)) == EINVAL);
  REQUIRE(pair.requester.run(write(pair.local.sge(bytes, 9)).at(pair.remote).flags(flags)) == IBV_WC_SUCCESS);
  CHECK(pair.remote.matches(pair.local, bytes, 0, 9));
}

TEST_CASE("A QP takes more inline data than it asked for, as NCCL expects", "[limits]") {
  const Rig rig;
  const unsigned flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE;
  REQUIRE(rig.requester.run(write({rig.local.address(), 512, 0}).at(rig.remote).flags(flags)) ==
          IBV_WC_SUCCESS);
  CHECK(rig.remote.matches(rig.local, 512));
}

TEST_CASE("A message may have more than 65536 packets", "[limits]") {
  const Device device;
  const Shape shape{.mtu = IBV_MTU_256};
  constexpr size_t length = 65536 * 256 + 1;
  const Pair pair(device, shape, shape, length);
  CHECK(device.port().max_msg_sz == 1 << 30);
  REQUIRE(pair.requester.run(write(pair.local.sge(length)).at(pair.remote)) == IBV_WC_SUCCESS);
  CHECK(pair.remote.matches(pair.local, length));
}

TEST_CASE("A message above max_msg_sz fails, and moves nothing", "[limits]") {
  const Device device;
  const Pair pair(device);
  ibv_sge sge = pair.local.sge(8);
  sge.length = device.port().max_msg_sz + 1;
  CHECK(pair.requester.run(write(sge).at(pair.remote)) == IBV_WC_LOC_LEN_ERR);
  CHECK(pair.remote.blank());
}

}  // namespace
}  // namespace metaroce::test
