// Measures what perftest does not show, with plain verbs on RC QPs. It takes orders on its input:
//
//   verbs-probe QPS [THREADS]
//
//   connect ...          the line that the peer printed when it started
//   touch                one Write on every QP
//   write DEPTH SECONDS  keeps DEPTH Writes in flight on the first QP, and reports on their completions
//   ping DEPTH SECONDS   goes round the QPs with DEPTH Writes of 8 bytes, and reports the slowest
//   stream SIZE SECONDS  keeps each thread's first QP full of Writes, and reports how many complete a second
//   idle SECONDS         makes no call, and reports the share of a core that the process used
//
// and answers each with a line of JSON. Other Writes are of 64 KiB. Each thread has QPs, a CQ and memory of
// its own, and only `stream` uses more than the first.
#include <algorithm>
#include <chrono>
#include <ctime>
#include <deque>
#include <future>
#include <iostream>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include "tools/lab/verbs.hpp"

namespace {

namespace lab = metaroce::lab;
using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr uint32_t message_size = 65536;
constexpr uint32_t queue_depth = 128;  // As in ib_write_bw.

class Endpoint {
 public:
  explicit Endpoint(size_t qps) : cq_(device_.make_cq(static_cast<int>(queue_depth + qps))) {
    while (qps_.size() < qps) qps_.push_back(device_.make_qp(cq_.get(), {queue_depth, 1, 1, 1, 0}));
  }

  void introduce(std::ostream& out) const {
    out << ' ' << reinterpret_cast<uintptr_t>(buffer_.data()) << ' ' << region_->rkey;
    for (const auto& qp : qps_) out << ' ' << device_.contact(qp.get());
  }

  void connect(std::istream& in) {
    in >> remote_address_ >> rkey_;
    for (const auto& qp : qps_) {
      lab::Contact peer;
      if (!(in >> peer)) throw std::runtime_error("the peer's line is cut short");
      lab::connect(qp.get(), peer, device_.mtu());
    }
  }

  void post_write(size_t qp, uint32_t size = message_size) {
    ibv_sge part = lab::part_of(region_.get(), 0, size);
    lab::post(qps_[qp].get(), ibv_send_wr{.wr_id = qp,
                                          .sg_list = &part,
                                          .num_sge = 1,
                                          .opcode = IBV_WR_RDMA_WRITE,
                                          .send_flags = IBV_SEND_SIGNALED,
                                          .wr = {.rdma = {remote_address_, rkey_}}});
  }

  // Returns whose it is.
  size_t await_completion() { return lab::await_completion(cq_.get()).wr_id; }

 private:
  const lab::Device device_;
  std::vector<char> buffer_ = std::vector<char>(message_size, 'x');
  const lab::Owned<ibv_mr> region_ = device_.make_region(buffer_.data(), buffer_.size());
  const lab::Owned<ibv_cq> cq_;
  std::vector<lab::Owned<ibv_qp>> qps_;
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
            << ", \"slowest\": " << latencies.back() << ", \"longest_gap\": " << longest_gap.count();
}

void ping_for(Endpoint& endpoint, size_t qps, size_t depth, Seconds duration) {
  std::vector<Clock::time_point> posted(qps);
  std::deque<size_t> idle(qps);
  std::iota(idle.begin(), idle.end(), 0);
  Seconds longest_gap(0);
  for (const auto end = Clock::now() + duration;;) {
    for (; qps - idle.size() < std::min(depth, qps) && Clock::now() < end; idle.pop_front()) {
      posted[idle.front()] = Clock::now();
      endpoint.post_write(idle.front(), 8);
    }
    if (idle.size() == qps) break;
    idle.push_back(endpoint.await_completion());
    longest_gap = std::max<Seconds>(longest_gap, Clock::now() - posted[idle.back()]);
  }
  std::cout << "\"longest_gap\": " << longest_gap.count();
}

double writes_a_second(Endpoint& endpoint, uint32_t size, Seconds duration) {
  const auto start = Clock::now();
  size_t done = 0;
  for (uint32_t i = 0; i < queue_depth; ++i) endpoint.post_write(0, size);
  for (; done % queue_depth != 0 || Clock::now() < start + duration; ++done) {
    endpoint.await_completion();
    endpoint.post_write(0, size);
  }
  for (uint32_t i = 0; i < queue_depth; ++i) endpoint.await_completion();
  return static_cast<double>(done + queue_depth) / Seconds(Clock::now() - start).count();
}

void stream_for(std::deque<Endpoint>& endpoints, uint32_t size, Seconds duration) {
  std::vector<std::future<double>> rates;
  rates.reserve(endpoints.size());
  for (Endpoint& each : endpoints)
    rates.push_back(std::async(std::launch::async, writes_a_second, std::ref(each), size, duration));
  double sum = 0;
  for (std::future<double>& rate : rates) sum += rate.get();
  std::cout << "\"writes\": " << sum;
}

void idle_for(Seconds duration) {
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(duration);
  std::cout << "\"core\": " << double(std::clock() - before) / CLOCKS_PER_SEC / duration.count();
}

}  // namespace

int main(int argc, char** argv) try {
  const size_t qps = argc == 2 || argc == 3 ? std::stoul(argv[1]) : 0;
  const size_t threads = argc == 3 ? std::stoul(argv[2]) : 1;
  if (qps == 0 || threads == 0) throw std::invalid_argument("usage: verbs-probe QPS [THREADS]");
  std::deque<Endpoint> endpoints;
  std::cout << "connect";
  while (endpoints.size() < threads) endpoints.emplace_back(qps).introduce(std::cout);
  std::cout << '\n';
  Endpoint& endpoint = endpoints.front();
  // Reading flushes the answer: the streams are tied.
  for (std::string order; std::cin >> order;) {
    size_t depth = 0;
    double seconds = 0;
    std::cout << '{';
    if (order == "connect") {
      for (Endpoint& each : endpoints) each.connect(std::cin);
    } else if (order == "touch") {
      for (size_t qp = 0; qp < qps; ++qp) {
        endpoint.post_write(qp);
        endpoint.await_completion();
      }
    } else if (order == "write" && std::cin >> depth >> seconds && depth > 0 && seconds > 0) {
      write_for(endpoint, depth, Seconds(seconds));
    } else if (order == "ping" && std::cin >> depth >> seconds && depth > 0 && seconds > 0) {
      ping_for(endpoint, qps, depth, Seconds(seconds));
    } else if (uint32_t size = 0; order == "stream" && std::cin >> size >> seconds && size <= message_size) {
      stream_for(endpoints, size, Seconds(seconds));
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
