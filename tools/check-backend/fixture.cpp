#include "tools/check-backend/fixture.hpp"

#include <arpa/inet.h>
#include <poll.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <system_error>
#include <thread>

#include "transport/netdev/device_name.hpp"

namespace metaroce::test {
namespace {

ibv_context* open_device(const std::string& name) {
  ibv_device** list = ibv_get_device_list(nullptr);
  succeed(refusal(static_cast<void*>(list)), "ibv_get_device_list");
  ibv_device** device = list;
  while (*device && name != ibv_get_device_name(*device)) ++device;
  errno = ENODEV;
  ibv_context* context = *device ? ibv_open_device(*device) : nullptr;
  const int error = refusal(context);
  ibv_free_device_list(list);
  succeed(error, "ibv_open_device");
  return context;
}

uint8_t* map(size_t size) {
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  succeed(pages == MAP_FAILED ? errno : 0, "mmap");
  return static_cast<uint8_t*>(pages);
}

ibv_qp* make_qp(const Endpoint& endpoint) {
  ibv_qp_init_attr_ex attr = endpoint.init_attr();
  return ibv_create_qp_ex(endpoint.device.context, &attr);
}

}  // namespace

void succeed(int error, const char* what) {
  if (error) throw std::system_error(error, std::generic_category(), what);
}

void wait_until(const std::function<bool()>& condition, const char* what) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (int attempt = 0; !condition(); ++attempt) {
    succeed(std::chrono::steady_clock::now() > deadline ? ETIMEDOUT : 0, what);
    if (attempt > 100) std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
}

void shell(const std::string& command) {
  // Under a sanitizer, the preload suits only instrumented programs.
  unsetenv("LD_PRELOAD");
  if (std::system(command.c_str()) != 0) throw std::runtime_error(command + " failed");
}

bool readable(int descriptor, std::chrono::milliseconds limit) {
  pollfd wanted{descriptor, POLLIN, 0};
  return poll(&wanted, 1, static_cast<int>(limit.count())) == 1;
}

ibv_gid gid_of(const char* address) {
  const std::string text = std::strchr(address, ':') ? address : std::string("::ffff:") + address;
  ibv_gid gid{};
  succeed(inet_pton(AF_INET6, text.c_str(), gid.raw) == 1 ? 0 : EINVAL, address);
  return gid;
}

Device::Device(const std::string& interface)
    : context(open_device(netdev::device_name(interface))), pd(ibv_alloc_pd(context)) {
  succeed(ibv_query_device(context, &limits), "ibv_query_device");
  succeed(metarocedv_query_device(context, &extras, sizeof extras), "metarocedv_query_device");
}

std::optional<uint8_t> Device::gid_index(const ibv_gid& gid) const {
  ibv_gid entry{};
  for (uint8_t index = 0; ibv_query_gid(context, 1, index, &entry) == 0; ++index) {
    if (std::ranges::equal(entry.raw, gid.raw)) return index;
  }
  return std::nullopt;
}

ibv_ah_attr Device::vector(const char* local, const char* remote) const {
  return {.grh = {.dgid = gid_of(remote ? remote : local),
                  .sgid_index = gid_index(gid_of(local)).value(),
                  .hop_limit = 64},
          .is_global = 1,
          .port_num = 1};
}

ibv_port_attr Device::port() const {
  ibv_port_attr attr{};
  succeed(ibv_query_port(context, 1, &attr), "ibv_query_port");
  return attr;
}

ibv_cq* Device::make_cq(int depth, ibv_comp_channel* channel) const {
  return ibv_create_cq(context, depth, nullptr, channel, 0);
}

ibv_async_event Device::await_event(ibv_event_type type) const {
  ibv_async_event event{};
  do {
    succeed(readable(context->async_fd, patience) ? 0 : ETIMEDOUT, ibv_event_type_str(type));
    succeed(ibv_get_async_event(context, &event) == 0 ? 0 : errno, "ibv_get_async_event");
    ibv_ack_async_event(&event);
  } while (event.event_type != type);
  return event;
}

Pages::Pages(size_t size) : span(map(size), size) {}

Pages::~Pages() { munmap(data(), size()); }

void Pages::fill(uint32_t seed) const {
  for (uint8_t& byte : *this) {
    seed = seed * 1664525 + 1013904223;
    byte = seed >> 24 | 1;
  }
}

bool Pages::blank(size_t offset, size_t length) const {
  return std::ranges::all_of(subspan(offset, length), [](uint8_t byte) { return byte == 0; });
}

bool Pages::matches(const Pages& other, size_t length, size_t offset, size_t other_offset) const {
  return std::memcmp(data() + offset, other.data() + other_offset, length) == 0;
}

Buffer::Buffer(ibv_pd* pd, size_t size, unsigned access)
    : Pages(size), mr(ibv_reg_mr(pd, data(), size, access)) {}

ibv_sge Buffer::sge(size_t length, size_t offset) const {
  return {address(offset), static_cast<uint32_t>(length), mr->lkey};
}

Request::Request(ibv_wr_opcode opcode, std::vector<ibv_sge> list)
    : wr_{.opcode = opcode, .send_flags = IBV_SEND_SIGNALED}, list_(std::move(list)) {}

Request& Request::at(uint64_t address, uint32_t rkey) {
  if (wr_.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || wr_.opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
    wr_.wr.atomic.remote_addr = address;
    wr_.wr.atomic.rkey = rkey;
  } else {
    wr_.wr.rdma = {address, rkey};
  }
  return *this;
}

Request& Request::operands(uint64_t compare_add, uint64_t swap) {
  wr_.wr.atomic.compare_add = compare_add;
  wr_.wr.atomic.swap = swap;
  return *this;
}

Request& Request::to(ibv_ah* ah, uint32_t qp_num, uint32_t key) {
  wr_.wr.ud = {ah, qp_num, key};
  return *this;
}

Request& Request::binding(ibv_mw* window, uint32_t rkey, const ibv_mw_bind_info& info) {
  wr_.bind_mw = {window, rkey, info};
  return *this;
}

Request& Request::immediate(uint32_t value) {
  wr_.imm_data = value;
  return *this;
}

Request& Request::id(uint64_t value) {
  wr_.wr_id = value;
  return *this;
}

Request& Request::flags(unsigned value) {
  wr_.send_flags = value;
  return *this;
}

ibv_send_wr* Request::wr() {
  wr_.sg_list = list_.data();
  wr_.num_sge = static_cast<int>(list_.size());
  return &wr_;
}

Endpoint::Endpoint(const Device& device, const Shape& shape)
    : device(device),
      shape(shape),
      cq(shape.cq ? shape.cq
                  : static_cast<ibv_cq*>(own_cq.emplace(device.make_cq(shape.cq_depth, shape.channel)))),
      qp(make_qp(*this)) {}

ibv_qp_init_attr_ex Endpoint::init_attr() const {
  ibv_qp_init_attr_ex attr{
      nullptr, cq, cq, shape.srq, shape.cap, shape.type, shape.signal_all, IBV_QP_INIT_ATTR_PD, device.pd};
  if (shape.send_ops) attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  attr.send_ops_flags = shape.send_ops;
  if (shape.source_qpn) attr.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
  attr.create_flags = IBV_QP_CREATE_SOURCE_QPN;
  attr.source_qpn = shape.source_qpn;
  return attr;
}

ibv_qp_attr Endpoint::attr(ibv_qp_state state, uint32_t peer) const {
  return {.qp_state = state,
          .path_mtu = shape.mtu,
          .qkey = qkey,
          .rq_psn = shape.psn,
          .sq_psn = shape.psn,
          .dest_qp_num = peer,
          .qp_access_flags = shape.access,
          .ah_attr = state == IBV_QPS_RTR ? device.vector(shape.address, shape.peer_address) : ibv_ah_attr{},
          .max_rd_atomic = 16,
          .max_dest_rd_atomic = 16,
          .min_rnr_timer = 12,
          .port_num = 1,
          .timeout = shape.timeout,
          .retry_cnt = shape.retry_cnt,
          .rnr_retry = shape.rnr_retry};
}

int Endpoint::mask(ibv_qp_state state) const {
  const bool datagram = shape.type == IBV_QPT_UD;
  if (state == IBV_QPS_INIT) {
    return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | (datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
  }
  if (state == IBV_QPS_RTR && !datagram) {
    return IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  }
  if (state == IBV_QPS_RTS) {
    const int retrying = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    return IBV_QP_STATE | IBV_QP_SQ_PSN | (datagram ? 0 : retrying);
  }
  return IBV_QP_STATE;
}

int Endpoint::modify(ibv_qp_attr attributes, int attribute_mask) const {
  return ibv_modify_qp(qp, &attributes, attribute_mask);
}

void Endpoint::move_to(ibv_qp_state state, uint32_t peer) const {
  succeed(modify(attr(state, peer), mask(state)), "ibv_modify_qp");
}

void Endpoint::connect(uint32_t peer) const {
  for (const ibv_qp_state step : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    if (state() < step) move_to(step, peer);
  }
}

ibv_qp_attr Endpoint::query() const {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr init{};
  succeed(ibv_query_qp(qp, &attributes, ~IBV_QP_STATE, &init), "ibv_query_qp");
  return attributes;
}

int Endpoint::try_post(Request request) const {
  ibv_send_wr* bad = nullptr;
  const int error = ibv_post_send(qp, request.wr(), &bad);
  if (error && bad != request.wr()) throw std::runtime_error("ibv_post_send did not set bad_wr");
  return error;
}

int Endpoint::try_receive(std::vector<ibv_sge> list, uint64_t id) const {
  ibv_recv_wr request{id, nullptr, list.data(), static_cast<int>(list.size())};
  ibv_recv_wr* bad = nullptr;
  const int error =
      shape.srq ? ibv_post_srq_recv(shape.srq, &request, &bad) : ibv_post_recv(qp, &request, &bad);
  if (error && bad != &request) throw std::runtime_error("posting a receive did not set bad_wr");
  return error;
}

void Endpoint::receive(std::vector<ibv_sge> list, uint64_t id) const {
  succeed(try_receive(std::move(list), id), "posting a receive");
}

ibv_wc Endpoint::next() const {
  ibv_wc completion{};
  int taken = 0;
  wait_until([&] { return (taken = ibv_poll_cq(cq, 1, &completion)) != 0; }, "waiting for a completion");
  succeed(taken < 0 ? -taken : 0, "ibv_poll_cq");
  return completion;
}

ibv_wc Endpoint::done() const {
  const ibv_wc completion = next();
  if (completion.status != IBV_WC_SUCCESS) throw std::runtime_error(ibv_wc_status_str(completion.status));
  return completion;
}

ibv_wc_status Endpoint::run(const Request& request) const {
  post(request);
  return next().status;
}

bool Endpoint::quiet() const {
  std::this_thread::sleep_for(a_while);
  ibv_wc completion{};
  return ibv_poll_cq(cq, 1, &completion) == 0;
}

void connect(const Endpoint& one, const Endpoint& other) {
  one.connect(other.qp->qp_num);
  other.connect(one.qp->qp_num);
}

Pair::Pair(const Device& device, const Shape& requesting, const Shape& responding, size_t size)
    : local(device.pd, size),
      remote(device.pd, size),
      requester(device, requesting),
      responder(device, responding) {
  local.fill();
  connect(requester, responder);
}

}  // namespace metaroce::test
