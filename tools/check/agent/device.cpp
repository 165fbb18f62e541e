// Finding the device, and making and destroying its objects.
#include "device.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <memory>
#include <optional>

namespace metaroce::agent {
namespace {

constexpr uint32_t queue_depth = 256;

ibv_gid gid_of(const Request& request) {
  const auto bytes = request.bytes("gid");
  ibv_gid gid{};
  if (bytes.size() != sizeof gid.raw) throw Refusal{EINVAL};
  std::ranges::copy(bytes, gid.raw);
  return gid;
}

// An address may be listed once for each RoCE version, and the routable one comes last.
std::optional<Reply> locate(ibv_context* context, const ibv_gid& wanted) {
  std::optional<Reply> found;
  ibv_device_attr device{};
  require_zero(ibv_query_device(context, &device));
  for (int port = 1; port <= device.phys_port_cnt; ++port) {
    ibv_port_attr attr{};
    require_zero(ibv_query_port(context, port, &attr));
    for (int index = 0; index < attr.gid_tbl_len; ++index) {
      ibv_gid gid{};
      if (ibv_query_gid(context, port, index, &gid) == 0 && std::ranges::equal(gid.raw, wanted.raw)) {
        found = Reply().add("port", port).add("index", index);
      }
    }
  }
  return found;
}

}  // namespace

Device::~Device() {
  destroy_objects();
  if (context_ != nullptr) ibv_close_device(context_);
}

ibv_context* Device::context() const {
  if (context_ == nullptr) throw Refusal{ENODEV};
  return context_;
}

template <typename T>
Reply Device::keep(std::vector<T*>& list, T* object, int (*destroy)(T*)) {
  list.push_back(require(object));
  undo_.emplace_back([&list, destroy] {
    destroy(list.back());
    list.pop_back();
  });
  return Reply().add("id", list.size() - 1);
}

void Device::destroy_objects() {
  for (; !undo_.empty(); undo_.pop_back()) undo_.back()();
}

// Opens the device that has the address `gid`.
Reply Device::open(const Request& request) {
  if (context_ != nullptr) throw Refusal{EBUSY};
  const ibv_gid gid = gid_of(request);
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(require(ibv_get_device_list(nullptr)),
                                                                  ibv_free_device_list);
  for (ibv_device** device = list.get(); *device != nullptr && context_ == nullptr; ++device) {
    std::unique_ptr<ibv_context, int (*)(ibv_context*)> opened(ibv_open_device(*device), ibv_close_device);
    if (opened && locate(opened.get(), gid)) context_ = opened.release();
  }
  ibv_device_attr attr{};
  require_zero(ibv_query_device(context(), &attr));
  require_zero(fcntl(context_->async_fd, F_SETFL, O_NONBLOCK));
  return Reply()
      .add("name", ibv_get_device_name(context_->device))
      .add("reads", attr.max_qp_rd_atom)
      .add("atomics", attr.atomic_cap != IBV_ATOMIC_NONE)
      .add("srq", attr.max_srq)
      .add("windows",
           attr.device_cap_flags & (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B));
}

Reply Device::find_gid(const Request& request) {
  if (auto found = locate(context(), gid_of(request))) return *found;
  throw Refusal{EADDRNOTAVAIL};
}

Reply Device::clear(const Request& request) {
  destroy_objects();
  while (!poll_event(request).text.empty()) continue;
  return {};
}

Reply Device::alloc_pd(const Request&) { return keep(pds_, ibv_alloc_pd(context()), ibv_dealloc_pd); }

Reply Device::reg_mr(const Request& request) {
  const size_t size = request["size"];
  void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) throw Refusal{errno};
  undo_.emplace_back([=] { munmap(address, size); });
  const unsigned access = request["access"];
  Reply reply = keep(mrs_, ibv_reg_mr(pds_.at(request["pd"]), address, size, access), ibv_dereg_mr);
  return reply.add("address", reinterpret_cast<uintptr_t>(address))
      .add("lkey", mrs_.back()->lkey)
      .add("rkey", mrs_.back()->rkey);
}

Reply Device::alloc_mw(const Request& request) {
  Reply reply = keep(mws_, ibv_alloc_mw(pds_.at(request["pd"]), IBV_MW_TYPE_2), ibv_dealloc_mw);
  return reply.add("rkey", ibv_inc_rkey(mws_.back()->rkey));
}

Reply Device::create_cq(const Request& request) {
  Reply reply = keep(cqs_, ibv_create_cq(context(), request["size"], nullptr, nullptr, 0), ibv_destroy_cq);
  return reply.add("size", cqs_.back()->cqe);
}

Reply Device::create_srq(const Request& request) {
  ibv_srq_init_attr init{.attr = {.max_wr = queue_depth, .max_sge = 1}};
  return keep(srqs_, ibv_create_srq(pds_.at(request["pd"]), &init), ibv_destroy_srq);
}

// With `source_qpn`, a tag of an existing QP (§10.6.1).
Reply Device::create_qp(const Request& request) {
  ibv_qp_init_attr_ex init{};
  init.qp_type = request.has("rc") ? IBV_QPT_RC : IBV_QPT_DRIVER;
  init.send_cq = cqs_.at(request["send_cq"]);
  init.recv_cq = cqs_.at(request["recv_cq"]);
  init.srq = request.has("srq") ? srqs_.at(request["srq"]) : nullptr;
  init.cap = {.max_send_wr = queue_depth, .max_recv_wr = queue_depth, .max_send_sge = 1, .max_recv_sge = 1};
  init.sq_sig_all = 1;
  init.comp_mask = IBV_QP_INIT_ATTR_PD;
  init.pd = pds_.at(request["pd"]);
  if (request.has("source_qpn")) {
    init.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
    init.create_flags = IBV_QP_CREATE_SOURCE_QPN;
    init.source_qpn = request["source_qpn"];
  }
  Reply reply = keep(qps_, ibv_create_qp_ex(context(), &init), ibv_destroy_qp);
  return reply.add("qpn", qps_.back()->qp_num);
}

// The mask has the attributes that the request names.
Reply Device::modify_qp(const Request& request) {
  ibv_qp_attr attr{};
  int mask = 0;
  const auto take = [&]<typename T>(const char* name, T& field, int bit) {
    field = static_cast<T>(request[name]);
    if (request.has(name)) mask |= bit;
  };
  take("state", attr.qp_state, IBV_QP_STATE);
  take("access", attr.qp_access_flags, IBV_QP_ACCESS_FLAGS);
  take("pkey_index", attr.pkey_index, IBV_QP_PKEY_INDEX);
  take("port_num", attr.port_num, IBV_QP_PORT);
  take("path_mtu", attr.path_mtu, IBV_QP_PATH_MTU);
  take("dest_qpn", attr.dest_qp_num, IBV_QP_DEST_QPN);
  take("rq_psn", attr.rq_psn, IBV_QP_RQ_PSN);
  take("sq_psn", attr.sq_psn, IBV_QP_SQ_PSN);
  take("max_dest_rd_atomic", attr.max_dest_rd_atomic, IBV_QP_MAX_DEST_RD_ATOMIC);
  take("max_rd_atomic", attr.max_rd_atomic, IBV_QP_MAX_QP_RD_ATOMIC);
  take("min_rnr_timer", attr.min_rnr_timer, IBV_QP_MIN_RNR_TIMER);
  take("timeout", attr.timeout, IBV_QP_TIMEOUT);
  take("retry_cnt", attr.retry_cnt, IBV_QP_RETRY_CNT);
  take("rnr_retry", attr.rnr_retry, IBV_QP_RNR_RETRY);
  if (request.has("gid")) {
    mask |= IBV_QP_AV;
    attr.ah_attr.is_global = 1;
    attr.ah_attr.port_num = request["port"];
    attr.ah_attr.grh.sgid_index = request["index"];
    attr.ah_attr.grh.dgid = gid_of(request);
    attr.ah_attr.grh.hop_limit = 64;
  }
  require_zero(ibv_modify_qp(qps_.at(request["qp"]), &attr, mask));
  return {};
}

Reply Device::query_qp(const Request& request) {
  ibv_qp_attr attr{};
  ibv_qp_init_attr init{};
  require_zero(ibv_query_qp(qps_.at(request["qp"]), &attr, IBV_QP_STATE, &init));
  return Reply().add("state", attr.qp_state);
}

}  // namespace metaroce::agent
