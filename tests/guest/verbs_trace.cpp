// usage: verbs-trace DEVICE GID_INDEX FIRST_SEED SEEDS
// Makes a seeded sequence of verbs calls, wrong ones included, on two QPs of one device. For each it prints
// "SEED | CALL | RESULT | COMPLETIONS | EVENTS | STATES | MEMORY", with nothing that a device may choose.
#include <fcntl.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <iostream>
#include <random>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "tools/lab/verbs.hpp"

namespace metaroce::lab {
namespace {

using namespace std::chrono_literals;
using std::to_string;

constexpr uint32_t region_size = 16384, queue_depth = 16, most_sges = 2, qkey = 0x1111;
constexpr std::array state_names{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};

std::string result_of(int error) { return error == 0 ? "ok" : strerrorname_np(error > 0 ? error : errno); }

template <class Object>
std::string result_of(Object* made) {
  return result_of(Owned<Object>(made) ? 0 : errno);
}

class Sequence {
 public:
  Sequence(ibv_context* context, int gid_index, unsigned seed)
      : context_(context), gid_index_(gid_index), seed_(seed), random_(seed), is_datagram_(one_in(5)) {
    succeed(ibv_query_device(context, &limits_), "ibv_query_device");
    for (size_t side = 0; side < ends_.size(); ++side) make(ends_[side], side);
    ibv_ah_attr address = own_address();
    ah_.reset(checked(ibv_create_ah(pd_.get(), &address), "ibv_create_ah"));
  }

  void run() {
    // Most sequences begin connected, since that is where most can happen.
    const int last = one_in(4) ? below(IBV_QPS_RTS) : unsigned{IBV_QPS_RTS};
    for (int state = IBV_QPS_INIT; state <= last; ++state) {
      for (End& end : ends_) {
        ibv_qp_attr attr = attributes(end, static_cast<ibv_qp_state>(state));
        succeed(ibv_modify_qp(end.qp.get(), &attr, mask_for(ibv_qp_state(state - 1), attr.qp_state)),
                "modify");
      }
    }
    for (int step = 0; step < 12; ++step) {
      End& end = ends_[below(2)];
      call_ = std::string(is_datagram_ ? "UD " : "RC ") + end.name + " in " + state_of(end) + " to " +
              state_of(peer_of(end)) + ": ";
      const unsigned kind = below(10);
      const std::string result = kind < 1   ? on_objects(end)
                                 : kind < 3 ? modify(end)
                                 : kind < 5 ? post_receive(end)
                                            : post_send(end);
      const std::string seen = observe();
      std::cout << seed_ << " | " << call_ << " | " << result << " | " << seen << '\n';
    }
  }

 private:
  // The first region allows everything, the second only reading here, and the third is of another PD.
  enum Region { open, read_only, foreign };
  struct End {
    std::string name;
    std::vector<uint64_t> memory = std::vector<uint64_t>(region_size / 8);
    std::array<Owned<ibv_mr>, 3> regions;
    Owned<ibv_cq> sends, receives;
    Owned<ibv_qp> qp;
    unsigned awaited = 0;  // Sends that have not completed.
  };

  unsigned below(unsigned bound) { return random_() % bound; }
  bool one_in(unsigned count) { return below(count) == 0; }
  // Whether to make this mistake. A call has at most one.
  bool errs(const char* mistake, unsigned count = 24) {
    if (!one_in(count) || call_.ends_with(']')) return false;
    call_ += std::string(" [") + mistake + "]";
    return true;
  }
  End& peer_of(const End& end) { return ends_[&end == ends_.data()]; }

  void make(End& end, size_t side) {
    end.name = side == 0 ? "a" : "b";
    for (uint64_t& word : end.memory) word = random_();
    for (const Region kind : {open, read_only, foreign}) {
      ibv_pd* const pd = kind == foreign ? other_pd_.get() : pd_.get();
      const unsigned access = kind == read_only ? 0 : all_access;
      end.regions[kind].reset(checked(ibv_reg_mr(pd, end.memory.data(), region_size, access), "ibv_reg_mr"));
    }
    for (Owned<ibv_cq>* cq : {&end.sends, &end.receives})
      cq->reset(checked(ibv_create_cq(context_, 4 * queue_depth, nullptr, nullptr, 0), "ibv_create_cq"));
    ibv_qp_init_attr init = init_for(end);
    end.qp.reset(checked(ibv_create_qp(pd_.get(), &init), "ibv_create_qp"));
  }

  ibv_qp_init_attr init_for(const End& end) const {
    return {.send_cq = end.sends.get(),
            .recv_cq = end.receives.get(),
            .cap = {queue_depth, queue_depth, most_sges, most_sges, 64},
            .qp_type = is_datagram_ ? IBV_QPT_UD : IBV_QPT_RC};
  }

  ibv_ah_attr own_address() const {
    ibv_ah_attr address{.grh = {.sgid_index = gid_index_, .hop_limit = 64}, .is_global = 1, .port_num = 1};
    succeed(ibv_query_gid(context_, 1, gid_index_, &address.grh.dgid), "ibv_query_gid");
    return address;
  }

  ibv_qp_attr attributes(const End& end, ibv_qp_state state) {
    return {.qp_state = state,
            .path_mtu = IBV_MTU_1024,
            .qkey = qkey,
            .dest_qp_num = peer_of(end).qp->qp_num,
            .qp_access_flags = all_access,
            .ah_attr = own_address(),
            .en_sqd_async_notify = 1,
            .max_rd_atomic = 4,
            .max_dest_rd_atomic = 4,
            .min_rnr_timer = 1,
            .port_num = 1,
            .timeout = 14,
            .retry_cnt = 2,
            .rnr_retry = 1};
  }

  int mask_for(ibv_qp_state from, ibv_qp_state to) const {
    int mask = IBV_QP_STATE;
    if (from == IBV_QPS_RESET && to == IBV_QPS_INIT)
      mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT | (is_datagram_ ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    if (from == IBV_QPS_INIT && to == IBV_QPS_RTR && !is_datagram_) {
      mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
              IBV_QP_MIN_RNR_TIMER;
    }
    if (from == IBV_QPS_RTR && to == IBV_QPS_RTS) {
      mask |= IBV_QP_SQ_PSN;
      if (!is_datagram_)
        mask |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    }
    if (from == IBV_QPS_RTS && to == IBV_QPS_SQD) mask |= IBV_QP_EN_SQD_ASYNC_NOTIFY;
    return mask;
  }

  static ibv_qp_state query(const End& end) {
    ibv_qp_attr attr{};
    ibv_qp_init_attr init{};
    succeed(ibv_query_qp(end.qp.get(), &attr, IBV_QP_STATE, &init), "ibv_query_qp");
    return attr.qp_state;
  }
  static std::string state_of(const End& end) { return state_names.at(query(end)); }

  std::string on_objects(End& end) {
    ibv_qp_init_attr init = init_for(end);
    const auto said = [&](const std::string& call, auto outcome) {
      std::string result = result_of(outcome);
      call_ += call;
      return result;
    };
    const unsigned access = below(16);
    ibv_port_attr port{};
    switch (below(11)) {
      case 0:
        return said("reg_mr with access " + to_string(access),
                    ibv_reg_mr(pd_.get(), end.memory.data(), 64, access));
      case 1:
        return said("reg_mr of no bytes", ibv_reg_mr(pd_.get(), end.memory.data(), 0, all_access));
      case 2:
        return said("reg_mr of unmapped memory",
                    ibv_reg_mr(pd_.get(), reinterpret_cast<void*>(4096), 64, all_access));
      case 3:
        return said("create_cq of no entries", ibv_create_cq(context_, 0, nullptr, nullptr, 0));
      case 4:
        return said("create_cq too large", ibv_create_cq(context_, limits_.max_cqe + 1, nullptr, nullptr, 0));
      case 5:
        return said("create_cq on a bad vector",
                    ibv_create_cq(context_, 1, nullptr, nullptr, context_->num_comp_vectors));
      case 6:
        init.cap.max_send_wr = limits_.max_qp_wr + 1;
        return said("create_qp too deep", ibv_create_qp(pd_.get(), &init));
      case 7:
        init.cap.max_recv_sge = limits_.max_sge + 1;
        return said("create_qp with too many SGEs", ibv_create_qp(pd_.get(), &init));
      case 8:
        return said("dealloc_pd in use", ibv_dealloc_pd(pd_.get()));
      case 9:
        return said("destroy_cq in use", ibv_destroy_cq(end.sends.get()));
      default:
        return said("query_port 2", ibv_query_port(context_, 2, &port));
    }
  }

  std::string modify(End& end) {
    const ibv_qp_state from = query(end);
    const unsigned any = below(state_names.size());
    const bool goes_on = one_in(2);
    const auto to = static_cast<ibv_qp_state>(from < IBV_QPS_RTS && goes_on ? from + 1 : any);
    call_ += std::string("modify to ") + state_names.at(to);
    ibv_qp_attr attr = attributes(end, to);
    int mask = mask_for(from, to);
    if (to != IBV_QPS_SQD && errs("an attribute short", 10))
      mask = IBV_QP_STATE | (mask & ~IBV_QP_STATE & ((mask & ~IBV_QP_STATE) - 1));
    if (errs("with a path MTU", 10)) mask |= IBV_QP_PATH_MTU;
    if (errs("port 2", 10)) attr.port_num = 2;
    if (errs("timeout 32", 10)) attr.timeout = 32;
    const std::string result = result_of(ibv_modify_qp(end.qp.get(), &attr, mask));
    if (query(end) == IBV_QPS_RESET) end.awaited = 0;
    return result;
  }

  // They lie in the first half of the memory for a send, and else in the second.
  std::vector<ibv_sge> list_of(const End& end, uint32_t length, bool is_written, bool may_split = true) {
    const uint32_t offset = (is_written ? region_size / 2 : 0) + 8 * below(64);
    const uint32_t first = one_in(3) && may_split && length > 1 ? length / 2 : length;
    std::vector list{part_of(end.regions[open].get(), offset, first)};
    if (first != length) list.push_back(part_of(end.regions[open].get(), offset + first + 8, length - first));
    if (length == 0) return {};
    if (errs("bad lkey")) list[0].lkey = ~list[0].lkey;
    if (errs("lkey of another PD")) list[0].lkey = end.regions[foreign]->lkey;
    if (errs("read-only lkey")) list[0].lkey = end.regions[read_only]->lkey;
    if (errs("past the local region")) list[0].addr += region_size;
    if (errs("too many SGEs")) list.resize(limits_.max_sge + 1, list[0]);
    return list;
  }

  std::string post_receive(End& end) {
    const uint32_t length = one_in(6) ? 48 : 4096;
    call_ += "post_recv " + to_string(length);
    return result_of(post_receive(end, list_of(end, length, true)));
  }

  int post_receive(const End& end, std::vector<ibv_sge> list) {
    ibv_recv_wr request{.wr_id = ++requests_, .sg_list = list.data(), .num_sge = int(list.size())};
    ibv_recv_wr* refused = nullptr;
    return ibv_post_recv(end.qp.get(), &request, &refused);
  }

  std::string post_send(End& end) {
    constexpr std::array names{"write", "write_imm", "send", "send_imm", "read", "cmp_swp", "fetch_add"};
    const unsigned any = below(names.size());
    const auto opcode = static_cast<ibv_wr_opcode>(is_datagram_ && !one_in(8) ? IBV_WR_SEND + any % 2 : any);
    const bool is_atomic = opcode >= IBV_WR_ATOMIC_CMP_AND_SWP, is_send = opcode / 2 == IBV_WR_SEND / 2;
    const uint32_t length = is_atomic ? 8 : std::array{0U, 1U, 64U, 1000U, 3000U}[below(5)];
    call_ += std::string("post ") + names.at(opcode) + " " + to_string(length);
    End& peer = peer_of(end);
    if ((is_send || opcode == IBV_WR_RDMA_WRITE_WITH_IMM) && !one_in(6) && query(peer) == IBV_QPS_RTS) {
      call_ += " after a receive";
      post_receive(peer, {part_of(peer.regions[open].get(), region_size / 2, 4096)});
    }
    std::vector<ibv_sge> list = list_of(end, length, opcode >= IBV_WR_RDMA_READ, !is_atomic);
    ibv_send_wr request{.wr_id = ++requests_,
                        .sg_list = list.data(),
                        .num_sge = static_cast<int>(list.size()),
                        .opcode = opcode,
                        .send_flags = IBV_SEND_SIGNALED,
                        .imm_data = below(1000)};
    // A device may allow more inline bytes than were asked for.
    if (length > 0 && length != 1000 && (length < 1000 || opcode != IBV_WR_RDMA_READ) && errs("inline", 12))
      request.send_flags |= IBV_SEND_INLINE;
    if (is_datagram_) {
      request.wr.ud = {ah_.get(), peer.qp->qp_num, errs("wrong Q_Key", 10) ? qkey + 1 : qkey};
    } else if (!is_send) {
      aim(request, peer, is_atomic);
    }
    ibv_send_wr* refused = nullptr;
    const int error = ibv_post_send(end.qp.get(), &request, &refused);
    end.awaited += error == 0;
    return result_of(error);
  }

  void aim(ibv_send_wr& request, const End& peer, bool is_atomic) {
    const uint32_t word = region_size / 16 + below(64);
    uint64_t address = reinterpret_cast<uintptr_t>(&peer.memory[word]);
    uint32_t key = peer.regions[open]->rkey;
    if (errs("bad rkey")) key = ~key;
    if (errs("rkey of another PD")) key = peer.regions[foreign]->rkey;
    if (errs("rkey without rights")) key = peer.regions[read_only]->rkey;
    if (errs("past the remote region")) address += region_size;
    if (errs("misaligned", 12)) ++address;
    const uint64_t operand = one_in(2) ? peer.memory[word] : 7;
    if (is_atomic) {
      request.wr.atomic = {address, operand, 42, key};
    } else {
      request.wr.rdma = {address, key};
    }
  }

  // A failed completion defines only its ID and status.
  static std::string describe(const ibv_wc& wc) {
    std::string text = "#" + to_string(wc.wr_id) + " " + ibv_wc_status_str(wc.status);
    if (wc.status != IBV_WC_SUCCESS) return text;
    text += " opcode " + to_string(wc.opcode);
    if ((wc.opcode & IBV_WC_RECV) != 0 || wc.opcode >= IBV_WC_RDMA_READ)
      text += " length " + to_string(wc.byte_len);
    if ((wc.opcode & IBV_WC_RECV) != 0 && (wc.wc_flags & IBV_WC_WITH_IMM) != 0)
      text += " immediate " + to_string(wc.imm_data);
    return text;
  }

  // False: nothing has come.
  bool collect(std::set<std::string>& completions, std::set<std::string>& events) {
    const size_t before = completions.size() + events.size();
    for (End& end : ends_) {
      for (ibv_wc wc; ibv_poll_cq(end.sends.get(), 1, &wc) == 1; end.awaited -= end.awaited != 0)
        completions.insert(end.name + " sent " + describe(wc));
      for (ibv_wc wc; ibv_poll_cq(end.receives.get(), 1, &wc) == 1;)
        completions.insert(end.name + " received " + describe(wc));
    }
    for (ibv_async_event event; ibv_get_async_event(context_, &event) == 0; ibv_ack_async_event(&event)) {
      const std::string name = event.element.qp == ends_[0].qp.get() ? "a " : "b ";
      events.insert(name + ibv_event_type_str(event.event_type));
    }
    return completions.size() + events.size() != before;
  }

  std::string observe() {
    std::set<std::string> completions, events;
    const auto is_busy = [](const End& end) { return end.awaited != 0 && query(end) != IBV_QPS_SQD; };
    for (int quiet = 0; quiet < (std::ranges::any_of(ends_, is_busy) ? 1000 : 3); ++quiet) {
      std::this_thread::sleep_for(2ms);
      if (collect(completions, events)) quiet = 0;
    }
    std::string text;
    for (const auto* lines : {&completions, &events}) {
      for (const std::string& line : *lines) text += line + "; ";
      text += " | ";
    }
    return text + state_of(ends_[0]) + " " + state_of(ends_[1]) + " | " + memory_hash();
  }

  // A datagram's GRH has the device's own addresses and lengths, and lies somewhere in the first 552 bytes.
  std::string memory_hash() const {
    uint64_t hash = 0;
    for (const End& end : ends_) {
      for (size_t i = 0; i < end.memory.size(); ++i) {
        if (!is_datagram_ || 8 * i - region_size / 2 >= 552 + 8) hash = hash * 1000003 + end.memory[i];
      }
    }
    return to_string(hash);
  }

  ibv_context* const context_;
  const uint8_t gid_index_;
  const unsigned seed_;
  std::mt19937 random_;
  const bool is_datagram_;
  ibv_device_attr limits_{};
  const Owned<ibv_pd> pd_{checked(ibv_alloc_pd(context_), "ibv_alloc_pd")};
  const Owned<ibv_pd> other_pd_{checked(ibv_alloc_pd(context_), "ibv_alloc_pd")};
  std::unique_ptr<ibv_ah, decltype(&ibv_destroy_ah)> ah_{nullptr, ibv_destroy_ah};
  std::array<End, 2> ends_;
  std::string call_;
  uint64_t requests_ = 0;
};

Owned<ibv_context> open_device(const std::string& name) {
  for (ibv_device** each = checked(ibv_get_device_list(nullptr), "ibv_get_device_list"); *each; ++each) {
    if (name == ibv_get_device_name(*each))
      return Owned<ibv_context>(checked(ibv_open_device(*each), "open"));
  }
  throw std::runtime_error("there is no device " + name);
}

}  // namespace
}  // namespace metaroce::lab

int main(int count, char** words) try {
  if (count != 5) throw std::runtime_error("usage: verbs-trace DEVICE GID_INDEX FIRST_SEED SEEDS");
  const auto context = metaroce::lab::open_device(words[1]);
  fcntl(context->async_fd, F_SETFL, O_NONBLOCK);
  for (int first = std::stoi(words[3]), seed = first; seed < first + std::stoi(words[4]); ++seed)
    metaroce::lab::Sequence(context.get(), std::stoi(words[2]), seed).run();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
