// What a back end must do if it offers it, and otherwise refuse with EOPNOTSUPP.
#include <fcntl.h>
#include <linux/udmabuf.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>

#include "tools/check-backend/check.hpp"

namespace metaroce::test {
namespace {

// The last bytes, which a back end may send apart, lie in several entries.
void gathers(const Subject& subject) {
  needs(subject.limits.max_sge >= 4);
  const Pair pair = subject.pair();
  const Buffer& from = pair.local;
  const std::vector list{from.sge(3000, 9000), from.sge(995, 20), from.sge(3, 5000), from.sge(2, 7000)};
  EXPECT(pair.requester.run(Request(IBV_WR_RDMA_WRITE, list).at(pair.remote)) == IBV_WC_SUCCESS);
  size_t offset = 0;
  for (const ibv_sge& each : list) {
    EXPECT(pair.remote.matches(from, each.length, offset, each.addr - from.address()));
    offset += each.length;
  }
  EXPECT(pair.remote.blank(offset));
}

void inline_data(const Subject& subject) {
  const uint32_t size = subject.extras.max_inline_data;
  needs(size != 0);
  Shape shape = subject.shape();
  shape.cap.max_inline_data = size;
  const Pair pair(subject, shape);
  const Pages unregistered(size);
  unregistered.fill();
  pair.requester.post(
      write({unregistered.address(), size, 0}).at(pair.remote).flags(IBV_SEND_INLINE | IBV_SEND_SIGNALED));
  std::ranges::fill(unregistered, 0);
  pair.requester.done();
  EXPECT(pair.remote.matches(pair.local, size));
}

void atomics(const Subject& subject) {
  needs(subject.limits.atomic_cap != IBV_ATOMIC_NONE);
  const Pair pair = subject.pair();
  const auto post = [&](ibv_wr_opcode opcode, size_t result, uint64_t first, uint64_t second) {
    pair.requester.post(Request(opcode, {pair.local.sge(8, result)}).at(pair.remote).operands(first, second));
  };
  post(IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 5, 0);
  post(IBV_WR_ATOMIC_CMP_AND_SWP, 8, 5, 9);
  post(IBV_WR_ATOMIC_CMP_AND_SWP, 16, 5, 11);
  pair.requester.post(write(pair.local.sge(2000, 1000)).at(pair.remote));
  for (int i = 0; i < 4; ++i) pair.requester.done();
  EXPECT(pair.local.word(0) == 0 && pair.local.word(8) == 5 && pair.local.word(16) == 9);
  EXPECT(pair.remote.matches(pair.local, 2000, 0, 1000));
}

void batches(const Subject& subject) {
  Shape shape = subject.shape();
  ibv_qp_init_attr_ex attr{};
  {
    const Endpoint model(subject, shape);
    attr = model.init_attr();
    attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    attr.send_ops_flags = shape.send_ops = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_SEND;
    offered(ibv_create_qp_ex(subject.context, &attr));
  }
  const Pair pair(subject, shape);
  ibv_qp_ex* const qp = ibv_qp_to_qp_ex(pair.requester.qp);
  const auto post = [&](int writes) {
    ibv_wr_start(qp);
    qp->wr_flags = IBV_SEND_SIGNALED;
    for (int i = 0; i < writes; ++i) {
      ibv_wr_rdma_write(qp, pair.remote.mr->rkey, pair.remote.address(i * 100));
      ibv_wr_set_sge(qp, pair.local.mr->lkey, pair.local.address(i * 100), 100);
    }
    return ibv_wr_complete(qp);
  };
  EXPECT(post(3) == 0);
  for (int i = 0; i < 3; ++i) pair.requester.done();
  EXPECT(pair.remote.matches(pair.local, 300));

  // A send with no receive holds up all that follow, until a batch does not fit.
  pair.requester.post(Request(IBV_WR_SEND));
  int posted = 0;
  while (posted <= subject.limits.max_qp_wr && post(100) == 0) posted += 100;
  pair.responder.receive();
  for (int i = 0; i <= posted; ++i) pair.requester.done();
  EXPECT(pair.requester.quiet());
}

// The kernel's udmabuf makes a real one. Without it, only a back end that maps the descriptor can be tried.
void dmabuf(const Subject& subject) {
  constexpr size_t size = 1 << 16, offset = 4096;
  const int error = refusal(ibv_reg_dmabuf_mr(subject.pd, 0, size, 0, -1, IBV_ACCESS_LOCAL_WRITE));
  needs(error != EOPNOTSUPP);
  EXPECT(error != 0);

  const int memory = memfd_create("dmabuf", MFD_ALLOW_SEALING);
  EXPECT(ftruncate(memory, size) == 0 && fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
  udmabuf_create wanted{.memfd = static_cast<uint32_t>(memory), .size = size};
  const int maker = open("/dev/udmabuf", O_RDWR);
  const int real = maker < 0 ? -1 : ioctl(maker, UDMABUF_CREATE, &wanted);
  const int given = real < 0 ? dup(memory) : real;
  ibv_mr* const made = ibv_reg_dmabuf_mr(subject.pd, offset, 5000, 1 << 20, given,
                                         IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
  if (made == nullptr && real < 0) throw std::runtime_error("this check needs access to /dev/udmabuf");
  const Owned region = made;
  close(given);
  const Pair pair = subject.pair();
  EXPECT(pair.requester.run(write(pair.local.sge(5000)).at(1 << 20, region->rkey)) == IBV_WC_SUCCESS);
  const Pages seen(5000);
  EXPECT(pread(memory, seen.data(), 5000, offset) == 5000 && seen.matches(pair.local, 5000));
}

void reregisters(const Subject& subject) {
  const Pair pair = subject.pair();
  const Buffer closed(subject.pd, 5000, IBV_ACCESS_LOCAL_WRITE);
  offered(ibv_rereg_mr(closed.mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, all_access) ? errno : 0);
  EXPECT(pair.requester.run(write(pair.local.sge(5000)).at(closed)) == IBV_WC_SUCCESS);
}

void windows(const Subject& subject) {
  const Pair pair = subject.pair();
  const Owned window = offered(ibv_alloc_mw(subject.pd, IBV_MW_TYPE_2));
  const uint32_t key = ibv_inc_rkey(window->rkey);
  const ibv_mw_bind_info range{pair.remote.mr, pair.remote.address(), 100, IBV_ACCESS_REMOTE_WRITE};
  EXPECT(pair.responder.run(Request(IBV_WR_BIND_MW).binding(window, key, range)) == IBV_WC_SUCCESS);
  EXPECT(pair.requester.run(write(pair.local.sge(100)).at(range.addr, key)) == IBV_WC_SUCCESS);
  EXPECT(pair.requester.run(write(pair.local.sge(101)).at(range.addr, key)) == IBV_WC_REM_ACCESS_ERR);
}

void resizes(const Subject& subject) {
  Shape shape = subject.shape();
  shape.cq_depth = 4;
  const Pair pair(subject, shape);
  pair.responder.receive({}, 0);
  pair.responder.move_to(IBV_QPS_ERR);
  offered(ibv_resize_cq(pair.responder.cq, 100));
  for (uint64_t id = 1; id < 100; ++id) pair.responder.receive({}, id);
  for (uint64_t id = 0; id < 100; ++id) EXPECT(pair.responder.next().wr_id == id);
}

void timestamps(const Subject& subject) {
  ibv_cq_init_attr_ex attr{.cqe = 16, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};
  ibv_cq_ex* const timed = ibv_create_cq_ex(subject.context, &attr);
  const Owned cq = offered(ibv_cq_ex_to_cq(timed));
  Shape shape = subject.shape();
  shape.cq = cq;
  const Pair pair(subject, shape);
  const auto now = [&] {
    ibv_values_ex values{.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
    succeed(ibv_query_rt_values_ex(subject.context, &values), "ibv_query_rt_values_ex");
    return static_cast<uint64_t>(values.raw_clock.tv_nsec);
  };
  const uint64_t before = now();
  pair.requester.post(write(pair.local.sge(8)).at(pair.remote));
  ibv_poll_cq_attr plain{};
  wait_until([&] { return ibv_start_poll(timed, &plain) == 0; }, "waiting for a completion");
  const uint64_t stamp = ibv_wc_read_completion_ts(timed);
  ibv_end_poll(timed);
  EXPECT(before <= stamp && stamp <= now());
}

void shared_receives(const Subject& subject) {
  ibv_srq_init_attr init{.attr = {16, 1}};
  const Owned srq = offered(ibv_create_srq(subject.pd, &init));
  Shape sharing = subject.shape();
  sharing.srq = srq;
  const Pair one(subject, subject.shape(), sharing), other(subject, subject.shape(), sharing);
  for (uint64_t id = 0; id < 2; ++id) one.responder.receive({one.remote.sge(100, id * 100)}, id);
  ibv_srq_attr limit{.srq_limit = 1};
  succeed(ibv_modify_srq(srq, &limit, IBV_SRQ_LIMIT), "ibv_modify_srq");
  for (const Pair* pair : {&one, &other}) {
    EXPECT(pair->requester.run(send(pair->local.sge(100, pair == &one ? 0 : 100))) == IBV_WC_SUCCESS);
    EXPECT(pair->responder.done().qp_num == pair->responder.qp->qp_num);
  }
  EXPECT(one.remote.matches(one.local, 200));
  EXPECT(subject.await_event(IBV_EVENT_SRQ_LIMIT_REACHED).element.srq == srq);
}

void tags(const Subject& subject) {
  needs(subject.extras.max_tags > 1);
  const Buffer from(subject.pd, 5000), to(subject.pd, 5000);
  from.fill();
  const auto tag_of = [&](const Endpoint& end) {
    Shape shape = end.shape;
    shape.source_qpn = METAROCEDV_TAG_QPN(end.qp->qp_num, subject.extras.max_tags - 1);
    return Endpoint(subject, shape);
  };
  const Endpoint near(subject, subject.shape(IBV_QPT_DRIVER)), far(subject, near.shape);
  const Endpoint near_tag = tag_of(near), far_tag = tag_of(far);
  EXPECT(near_tag.qp->qp_num == near_tag.shape.source_qpn);
  for (const Endpoint* tag : {&near_tag, &far_tag}) {
    succeed(tag->modify(tag->attr(IBV_QPS_RESET), IBV_QP_SQ_PSN | IBV_QP_RQ_PSN), "configuring a tag");
  }
  connect(near, far);
  // Tag 0 stalls, and holds up no other.
  near.post(Request(IBV_WR_SEND));
  far_tag.receive({to.sge(5000)});
  EXPECT(near_tag.run(send(from.sge(5000))) == IBV_WC_SUCCESS);
  EXPECT(far_tag.done().qp_num == far_tag.qp->qp_num && to.matches(from, 5000));
}

void planes(const Subject& subject) {
  const Buffer from(subject.pd, 5000), to(subject.pd, 5000);
  const Endpoint near(subject, subject.shape()), far(subject, near.shape);
  near.move_to(IBV_QPS_INIT);
  const ibv_qp_attr plane{.ah_attr = subject.vector(near.shape.address)};
  for (uint32_t i = 0; i <= subject.extras.max_planes; ++i) EXPECT(near.modify(plane, IBV_QP_AV) == 0);
  EXPECT(near.modify(near.attr(IBV_QPS_RTR, far.qp->qp_num), near.mask(IBV_QPS_RTR) & ~IBV_QP_AV) == 0);
  connect(near, far);
  EXPECT(near.run(write(from.sge(5000)).at(to)) == IBV_WC_SUCCESS);
}

void options(const Subject& subject) {
  const Endpoint near(subject, subject.shape()), far(subject, near.shape);
  std::array<char, 200> message{};
  const auto set = [&](const char* key, const char* value) {
    return metarocedv_set_qp_option(near.qp, key, value, message.data(), message.size());
  };
  offered(set("data_dscp", "10"));
  EXPECT(set("data_dscp", "64") == EINVAL && message[0] != '\0');
  EXPECT(set("profile", "one that nobody has") == EINVAL && message[0] != '\0');
  connect(near, far);
  EXPECT(set("data_dscp", "12") == EBUSY);
}

void datagrams(const Subject& subject) {
  const Owned cq = subject.make_cq(4);
  ibv_qp_init_attr init{.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_UD};
  offered(ibv_create_qp(subject.pd, &init));
  const Pair pair(subject, subject.shape(IBV_QPT_UD));
  ibv_ah_attr vector = subject.vector(subject.address.c_str());
  const Owned ah = ibv_create_ah(subject.pd, &vector);
  pair.responder.receive({pair.remote.sge(grh_size + 100)});
  // Some may be lost.
  ibv_wc got{};
  wait_until(
      [&] {
        EXPECT(pair.requester.run(send(pair.local.sge(100)).to(ah, pair.responder.qp->qp_num)) ==
               IBV_WC_SUCCESS);
        return ibv_poll_cq(pair.responder.cq, 1, &got) == 1;
      },
      "waiting for a datagram");
  EXPECT(got.status == IBV_WC_SUCCESS && got.src_qp == pair.requester.qp->qp_num);
  EXPECT(got.byte_len == grh_size + 100 && pair.remote.matches(pair.local, 100, grh_size));
}

void counters(const Subject& subject) {
  const std::string file = std::string("/sys/class/infiniband/") + subject.context->device->name +
                           "/ports/1/counters/port_xmit_data";
  const auto words_sent = [&] {
    uint64_t count = 0;
    EXPECT(std::ifstream(file) >> count);
    return count;
  };
  needs(std::filesystem::exists(file));
  const Pair pair = subject.pair();
  const uint64_t before = words_sent();
  EXPECT(pair.requester.run(write(pair.local.sge(40'000)).at(pair.remote)) == IBV_WC_SUCCESS);
  wait_until([&] { return words_sent() >= before + 10'000; }, "waiting for port_xmit_data to grow");
}

}  // namespace

std::vector<Check> optional_checks() {
  return {{"a write gathers from several entries", gathers},
          {"inline data is copied when posted", inline_data},
          {"atomics execute in order", atomics},
          {"a batch is posted whole or not at all", batches},
          {"a dma-buf is a region", dmabuf},
          {"a region is registered anew", reregisters},
          {"a window opens part of a region", windows},
          {"a CQ grows and keeps its completions", resizes},
          {"timestamps follow the clock", timestamps},
          {"QPs share receives, and their limit raises an event", shared_receives},
          {"a tag is a stream of its own", tags},
          {"planes are appended in INIT, each once", planes},
          {"a QP's profile is set before RTR", options},
          {"UD carries datagrams", datagrams},
          {"counters count", counters}};
}

}  // namespace metaroce::test
