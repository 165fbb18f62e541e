// Measures what perftest does not show, with plain verbs on RC QPs. It takes orders on its input:
//
//   verbs-probe QPS
//
//   connect ...          the line that the peer printed when it started
//   touch                one Write on every QP
//   write DEPTH SECONDS  keeps DEPTH Writes in flight on the first QP, and reports on their completions
//   idle SECONDS         makes no call, and reports the share of a core that the process used
//
// and answers each with a line of JSON. Writes are of 64 KiB.
#include <infiniband/verbs.h>

#include <algorithm>
#include <chrono>
#include <ctime>
#include <deque>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

#include "tools/lab/checked.hpp"

namespace {

using metaroce::lab::checked;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr uint32_t message_size = 65536;
constexpr uint32_t queue_depth = 128;  // As in ib_write_bw.

void succeed(int error, const char* what) {
  if (error != 0) throw std::system_error(error > 0 ? error : errno, std::generic_category(), what);
}

// Its verbs objects last as long as the process.
class Endpoint {
 public:
  explicit Endpoint(size_t qps) {
    ibv_device** devices = checked(ibv_get_device_list(nullptr), "ibv_get_device_list");
    if (!devices[0]) throw std::runtime_error("there is no RDMA device");
    ibv_context* context = checked(ibv_open_device(devices[0]), "ibv_open_device");
    ibv_free_device_list(devices);
    succeed(ibv_query_port(context, 1, &port_), "ibv_query_port");
    succeed(ibv_query_gid(context, 1, 0, &gid_), "ibv_query_gid");
    ibv_pd* pd = checked(ibv_alloc_pd(context), "ibv_alloc_pd");
    region_ = checked(ibv_reg_mr(pd, buffer_.data(), buffer_.size(), access), "ibv_reg_mr");
    cq_ = checked(ibv_create_cq(context, queue_depth, nullptr, nullptr, 0), "ibv_create_cq");
    while (qps_.size() < qps) {
      ibv_qp_init_attr wanted{.send_cq = cq_,
                              .recv_cq = cq_,
                              .cap = {queue_depth, 1, 1, 1, 0},
                              .qp_type = IBV_QPT_RC,
                              .sq_sig_all = 1};
      qps_.push_back(checked(ibv_create_qp(pd, &wanted), "ibv_create_qp"));
    }
  }

  void introduce(std::ostream& out) const {
    out << "connect " << gid_.global.subnet_prefix << ' ' << gid_.global.interface_id << ' '
        << reinterpret_cast<uintptr_t>(buffer_.data()) << ' ' << region_->rkey;
    for (const ibv_qp* qp : qps_) out << ' ' << qp->qp_num;
    out << '\n';
  }

  void connect(std::istream& in) {
    ibv_qp_attr attr{.path_mtu = port_.active_mtu,
                     .qp_access_flags = access,
                     .ah_attr = {.grh = {.hop_limit = 64}, .is_global = 1, .port_num = 1},
                     .max_rd_atomic = 1,
                     .max_dest_rd_atomic = 1,
                     .min_rnr_timer = 12,
                     .port_num = 1,
                     .timeout = 14,
                     .retry_cnt = 7,
                     .rnr_retry = 7};
    auto& gid = attr.ah_attr.grh.dgid.global;
    in >> gid.subnet_prefix >> gid.interface_id >> remote_address_ >> rkey_;
    for (ibv_qp* qp : qps_) {
      if (!(in >> attr.dest_qp_num)) throw std::runtime_error("the peer's line is cut short");
      const auto move_to = [&](ibv_qp_state state, int mask) {
        attr.qp_state = state;
        succeed(ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask), "ibv_modify_qp");
      };
      move_to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
      move_to(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
      move_to(IBV_QPS_RTS,
              IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
    }
  }

  void post_write(size_t qp) {
    ibv_sge part{reinterpret_cast<uintptr_t>(buffer_.data()), message_size, region_->lkey};
    ibv_send_wr request{.sg_list = &part,
                        .num_sge = 1,
                        .opcode = IBV_WR_RDMA_WRITE,
                        .wr = {.rdma = {remote_address_, rkey_}}};
    ibv_send_wr* refused = nullptr;
    succeed(ibv_post_send(qps_[qp], &request, &refused), "ibv_post_send");
  }

  void await_completion() {
    ibv_wc completion;
    while (checked(ibv_poll_cq(cq_, 1, &completion), "ibv_poll_cq") == 0) continue;
    if (completion.status != IBV_WC_SUCCESS) throw std::runtime_error(ibv_wc_status_str(completion.status));
  }

 private:
  static constexpr int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;

  std::vector<char> buffer_ = std::vector<char>(message_size, 'x');
  ibv_port_attr port_{};
  ibv_gid gid_{};
  ibv_mr* region_ = nullptr;
  ibv_cq* cq_ = nullptr;
  std::vector<ibv_qp*> qps_;
  uint64_t remote_address_ = 0;
  uint32_t rkey_ = 0;
};

void write_for(Endpoint& endpoint, size_t depth, Seconds duration) {
  std::deque<Clock::time_point> posted;
  std::vector<double> latencies;
  Seconds longest_gap(0);
  const auto start = Clock::now();
  auto last = start;
  do {
    while (posted.size() < depth && last < start + duration) {
      posted.push_back(Clock::now());
      endpoint.post_write(0);
    }
    endpoint.await_completion();
    const auto now = Clock::now();
    if (!latencies.empty()) longest_gap = std::max<Seconds>(longest_gap, now - last);
    latencies.push_back(Seconds(now - posted.front()).count());
    posted.pop_front();
    last = now;
  } while (!posted.empty() || last < start + duration);
  std::ranges::sort(latencies);
  std::cout << "\"median\": " << latencies[latencies.size() / 2]
            << ", \"p99\": " << latencies[latencies.size() * 99 / 100]
            << ", \"longest_gap\": " << longest_gap.count();
}

void idle_for(Seconds duration) {
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(duration);
  std::cout << "\"core\": " << double(std::clock() - before) / CLOCKS_PER_SEC / duration.count();
}

}  // namespace

int main(int argc, char** argv) try {
  const size_t qps = argc == 2 ? std::stoul(argv[1]) : 0;
  if (qps == 0) throw std::invalid_argument("usage: verbs-probe QPS");
  static Endpoint endpoint(qps);
  endpoint.introduce(std::cout);
  // Reading flushes the answer: the streams are tied.
  for (std::string order; std::cin >> order;) {
    size_t depth = 0;
    double seconds = 0;
    std::cout << '{';
    if (order == "connect") {
      endpoint.connect(std::cin);
    } else if (order == "touch") {
      for (size_t qp = 0; qp < qps; ++qp) {
        endpoint.post_write(qp);
        endpoint.await_completion();
      }
    } else if (order == "write" && std::cin >> depth >> seconds && depth > 0 && seconds > 0) {
      write_for(endpoint, depth, Seconds(seconds));
    } else if (order == "idle" && std::cin >> seconds && seconds > 0) {
      idle_for(Seconds(seconds));
    } else {
      throw std::invalid_argument("cannot read the order " + order);
    }
    std::cout << "}\n";
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "verbs-probe: " << error.what() << '\n';
  return 1;
}
