// What every back end must do.
#include <array>
#include <future>

#include "tools/check-backend/check.hpp"
#include "tools/check-backend/promises.hpp"

namespace metaroce::test {
namespace {

constexpr std::array<size_t, 12> sizes{1, 7, 8, 9, 63, 512, 513, 1023, 1024, 1025, 5001, 200'003};

void describes_itself(const Subject& subject) {
  const ibv_device_attr& limits = subject.limits;
  EXPECT(limits.max_pd > 0 && limits.max_mr > 0 && limits.max_cq > 0 && limits.max_qp > 0);
  EXPECT(limits.max_qp_wr >= 256 && limits.max_cqe >= 1024 && limits.max_sge > 0);
  EXPECT(subject.extras.max_tags > 0 && subject.extras.max_planes > 0);
  const ibv_port_attr port = subject.port();
  EXPECT(port.state == IBV_PORT_ACTIVE && port.link_layer == IBV_LINK_LAYER_ETHERNET);
  EXPECT(port.active_mtu >= IBV_MTU_256 && port.active_mtu <= port.max_mtu);
}

void remembers_attributes(const Subject& subject) {
  const Pair pair = subject.pair();
  const ibv_qp_attr given = pair.requester.attr(IBV_QPS_RTR, pair.responder.qp->qp_num);
  const ibv_qp_attr got = pair.requester.query();
  EXPECT(got.qp_state == IBV_QPS_RTS && got.port_num == 1 && got.dest_qp_num == given.dest_qp_num);
  EXPECT(got.path_mtu == given.path_mtu && got.qp_access_flags == given.qp_access_flags);
  EXPECT(got.retry_cnt == given.retry_cnt && got.rnr_retry == given.rnr_retry);
  EXPECT(got.ah_attr.is_global && std::ranges::equal(got.ah_attr.grh.dgid.raw, given.ah_attr.grh.dgid.raw));
}

void sends(const Subject& subject) {
  const Pair pair = subject.pair();
  for (const size_t size : sizes) {
    std::ranges::fill(pair.remote, 0);
    pair.responder.receive({pair.remote.sge(pair.remote.size())}, ~size);
    pair.requester.post(Request(IBV_WR_SEND_WITH_IMM, {pair.local.sge(size)}).immediate(size).id(size));
    const ibv_wc got = pair.responder.done(), sent = pair.requester.done();
    EXPECT(got.wr_id == ~size && got.opcode == IBV_WC_RECV && got.qp_num == pair.responder.qp->qp_num);
    EXPECT((got.wc_flags & IBV_WC_WITH_IMM) && got.imm_data == size);
    EXPECT(sent.wr_id == size && sent.opcode == IBV_WC_SEND && sent.qp_num == pair.requester.qp->qp_num);
    EXPECT(got.byte_len == size && pair.remote.matches(pair.local, size) && pair.remote.blank(size));
  }
}

void send_waits(const Subject& subject) {
  const Pair pair = subject.pair();
  pair.requester.post(Request(IBV_WR_SEND));
  EXPECT(pair.requester.quiet());
  pair.responder.receive();
  EXPECT(pair.responder.done().byte_len == 0);
  pair.requester.done();
}

void writes_and_reads(const Subject& subject, ibv_qp_type type) {
  const Pair pair(subject, subject.shape(type));
  const Buffer back(subject.pd, pair.local.size());
  for (const size_t size : sizes) {
    for (const size_t offset : {0, 5}) {
      std::fill_n(pair.remote.data(), size + 16, 0);
      std::fill_n(back.data(), size + 16, 0);
      pair.requester.post(write(pair.local.sge(size, 3)).at(pair.remote, offset));
      EXPECT(pair.requester.done().opcode == IBV_WC_RDMA_WRITE);
      EXPECT(pair.remote.matches(pair.local, size, offset, 3));
      EXPECT(pair.remote.blank(0, offset) && pair.remote.blank(offset + size, 8));
      pair.requester.post(read(back.sge(size)).at(pair.remote, offset));
      EXPECT(pair.requester.done().opcode == IBV_WC_RDMA_READ);
      EXPECT(back.matches(pair.local, size, 0, 3) && back.blank(size, 8));
    }
  }
  EXPECT(pair.requester.quiet());
}

void writes_with_immediate(const Subject& subject) {
  const Pair pair = subject.pair();
  for (const size_t size : sizes) {
    pair.responder.receive();
    pair.requester.post(
        Request(IBV_WR_RDMA_WRITE_WITH_IMM, {pair.local.sge(size)}).at(pair.remote).immediate(7));
    const ibv_wc got = pair.responder.done();
    EXPECT(got.opcode == IBV_WC_RECV_RDMA_WITH_IMM && got.imm_data == 7);
    EXPECT(got.byte_len == size && pair.remote.matches(pair.local, size));
    pair.requester.done();
  }
}

// Several times round the send queue.
void completes_in_order(const Subject& subject) {
  for (const bool signal_all : {false, true}) {
    Shape shape = subject.shape();
    shape.cap.max_send_wr = 12;
    shape.signal_all = signal_all;
    const Pair pair(subject, shape);
    for (uint64_t first = 0; first < 48; first += 12) {
      for (uint64_t id = first; id < first + 12; ++id) {
        const unsigned flags = id % 3 == 2 ? IBV_SEND_SIGNALED : 0;
        pair.requester.post(write(pair.local.sge(id % 2 ? 8 : 9000)).at(pair.remote).id(id).flags(flags));
      }
      for (uint64_t id = first; id < first + 12; ++id) {
        if (signal_all || id % 3 == 2) EXPECT(pair.requester.done().wr_id == id);
      }
    }
    EXPECT(pair.requester.quiet());
  }
}

void fails_and_flushes(const Pair& pair, Request bad, ibv_wc_status expected) {
  pair.requester.receive({}, 3);
  pair.requester.post(bad.id(1).flags(0));
  pair.requester.post(write(pair.local.sge(5000)).at(pair.remote, 100'000).id(2));
  std::array<ibv_wc_status, 4> status_of{};
  for (int i = 0; i < 3; ++i) {
    const ibv_wc completion = pair.requester.next();
    EXPECT(completion.wr_id < status_of.size());
    status_of.at(completion.wr_id) = completion.status;
  }
  EXPECT(status_of[1] == expected && status_of[2] == IBV_WC_WR_FLUSH_ERR &&
         status_of[3] == IBV_WC_WR_FLUSH_ERR);
  EXPECT(pair.requester.quiet() && pair.requester.state() == IBV_QPS_ERR);
}

void wrong_lkey(const Subject& subject) {
  const Pair pair = subject.pair();
  Buffer gone(subject.pd, 5000);
  const ibv_sge data = gone.sge(5000);
  EXPECT(gone.mr.reset() == 0);
  fails_and_flushes(pair, write(data).at(pair.remote), IBV_WC_LOC_PROT_ERR);
  EXPECT(pair.remote.blank(0, 5000));
}

void no_right(const Subject& subject) {
  const Pair pair = subject.pair();
  const Buffer closed(subject.pd, 5000, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
  fails_and_flushes(pair, write(pair.local.sge(5000)).at(closed), IBV_WC_REM_ACCESS_ERR);
  EXPECT(closed.blank());
}

void other_pd(const Subject& subject) {
  const Pair pair = subject.pair();
  const Owned pd = ibv_alloc_pd(subject.context);
  const Buffer foreign(pd, 5000);
  fails_and_flushes(pair, write(pair.local.sge(5000)).at(foreign), IBV_WC_REM_ACCESS_ERR);
  EXPECT(foreign.blank());
}

void past_the_end(const Subject& subject) {
  const Pair pair = subject.pair();
  const Pages pages(8192);
  const Owned half = ibv_reg_mr(subject.pd, pages.data(), 4096, all_access);
  fails_and_flushes(pair, write(pair.local.sge(4097)).at(pages.address(), half->rkey), IBV_WC_REM_ACCESS_ERR);
  EXPECT(pages.blank(4096));
}

void short_receive(const Subject& subject) {
  const Pair pair = subject.pair();
  pair.responder.receive({pair.remote.sge(64)});
  EXPECT(pair.requester.run(send(pair.local.sge(72))) == IBV_WC_REM_INV_REQ_ERR);
  EXPECT(pair.responder.next().status == IBV_WC_LOC_LEN_ERR && pair.remote.blank(64));
}

void refuses_requests(const Subject& subject) {
  const Pair pair = subject.pair();
  EXPECT(Endpoint(subject, subject.shape()).try_post(write(pair.local.sge(64)).at(pair.remote)) == EINVAL);
  Request good = write(pair.local.sge(64)).at(pair.remote).id(1), bad(IBV_WR_TSO);
  ibv_send_wr* refused = nullptr;
  good.wr()->next = bad.wr();
  EXPECT(ibv_post_send(pair.requester.qp, good.wr(), &refused) != 0 && refused == bad.wr());
  EXPECT(pair.requester.done().wr_id == 1 && pair.requester.quiet());
}

void full_queue(const Subject& subject) {
  Shape shape = subject.shape();
  shape.cap.max_send_wr = 8;
  const Pair pair(subject, shape);
  int error = 0, posted = 0;
  while (posted <= subject.limits.max_qp_wr && !(error = pair.requester.try_post(Request(IBV_WR_SEND))))
    ++posted;
  EXPECT(error == ENOMEM && posted >= 8);
}

void reset_and_reuse(const Subject& subject) {
  const Pair pair = subject.pair();
  const Request request = write(pair.local.sge(5000)).at(pair.remote);
  EXPECT(pair.requester.run(request) == IBV_WC_SUCCESS);
  pair.requester.post(Request(IBV_WR_SEND).id(1));
  pair.requester.post(Request(IBV_WR_SEND).id(2));
  pair.requester.move_to(IBV_QPS_ERR);
  const ibv_wc flushed = pair.requester.next();
  EXPECT(flushed.status == IBV_WC_WR_FLUSH_ERR && flushed.wr_id == 1);
  pair.requester.move_to(IBV_QPS_RESET);
  EXPECT(pair.requester.query().dest_qp_num == 0);

  const Endpoint next(subject, subject.shape());
  connect(pair.requester, next);
  EXPECT(pair.requester.run(request) == IBV_WC_SUCCESS && pair.requester.quiet());
}

void discards_completions(const Subject& subject) {
  Endpoint end(subject, subject.shape());
  end.move_to(IBV_QPS_INIT);
  end.receive();
  end.move_to(IBV_QPS_ERR);
  EXPECT(end.qp.reset() == 0 && end.quiet());
}

void completion_events(const Subject& subject) {
  const Owned channel = ibv_create_comp_channel(subject.context);
  Shape waiting = subject.shape();
  waiting.channel = channel;
  const Pair pair(subject, waiting, subject.shape());
  const Request request = write(pair.local.sge(5000)).at(pair.remote);
  for (int round = 0; round < 3; ++round) {
    succeed(ibv_req_notify_cq(pair.requester.cq, 0), "ibv_req_notify_cq");
    pair.requester.post(request);
    ibv_cq* cq = nullptr;
    void* unused = nullptr;
    EXPECT(readable(channel->fd, patience) && ibv_get_cq_event(channel, &cq, &unused) == 0);
    ibv_ack_cq_events(cq, 1);
    ibv_wc completion{};
    EXPECT(cq == pair.requester.cq && ibv_poll_cq(cq, 1, &completion) == 1);
  }
  EXPECT(pair.requester.run(request) == IBV_WC_SUCCESS && !readable(channel->fd, a_while));
}

void threads(const Subject& subject) {
  const Pair pair = subject.pair();
  const auto work = [&](size_t offset) {
    for (int round = 0; round < 30; ++round) {
      const Buffer own(subject.pd, 4096);
      EXPECT(pair.requester.run(write(pair.local.sge(3000, offset)).at(pair.remote, offset)) ==
             IBV_WC_SUCCESS);
    }
  };
  std::array<std::future<void>, 4> workers;
  for (size_t i = 0; i < workers.size(); ++i) workers.at(i) = std::async(std::launch::async, work, i * 3000);
  for (auto& worker : workers) worker.get();
  EXPECT(pair.remote.matches(pair.local, workers.size() * 3000));
}

// The verbs objects are lost, as in a program that does this.
void closes_with_objects(const Subject& subject) {
  const Pair pair = subject.pair();
  auto* const second = new Subject(subject.interface);
  const auto* const left = new Pair(*second, second->shape());
  left->requester.post(Request(IBV_WR_SEND));
  EXPECT(second->context.reset() == 0);
  EXPECT(pair.requester.run(write(pair.local.sge(5000)).at(pair.remote)) == IBV_WC_SUCCESS);
}

}  // namespace

std::vector<Check> required_checks() {
  std::vector<Check> checks{
      {"the limits and the port make sense", describes_itself},
      {"a QP reports its attributes", remembers_attributes},
      {"sends fill receives", sends},
      {"a send waits for a receive", send_waits},
      {"RC writes and reads move just their bytes",
       [](const Subject& it) { writes_and_reads(it, IBV_QPT_RC); }},
      {"DRIVER writes and reads do too", [](const Subject& it) { writes_and_reads(it, IBV_QPT_DRIVER); }},
      {"a write with an immediate completes a receive", writes_with_immediate},
      {"signalled requests complete once, in order", completes_in_order},
      {"a freed lkey fails, and the rest is flushed", wrong_lkey},
      {"a write needs the right", no_right},
      {"a write stays in its PD", other_pd},
      {"a write stays in its region", past_the_end},
      {"a send stays in its receive", short_receive},
      {"a bad request is refused, and those before it are not", refuses_requests},
      {"a full send queue says so", full_queue},
      {"a QP is flushed, reset and used again", reset_and_reuse},
      {"a destroyed QP leaves no completions", discards_completions},
      {"an armed CQ raises one event", completion_events},
      {"threads share a QP", threads},
      {"a device closes with its objects alive", closes_with_objects}};
  for (const promises::Promise& promise : promises::all) {
    checks.push_back({std::string("RC's promise: ") + promise.name, [&promise](const Subject& subject) {
                        const Pair pair = subject.pair();
                        for (int round = 0; round < 10; ++round) EXPECT(promise.is_kept_by(pair));
                      }});
  }
  return checks;
}

}  // namespace metaroce::test
