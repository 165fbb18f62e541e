#include "kernel-abi/cm/carrier.hpp"

#include <dlfcn.h>
#include <fcntl.h>

#include <algorithm>
#include <cstring>

#include "kernel-abi/error.hpp"
#include "provider/metarocedv.h"
#include "transport/os/loaded_libraries.hpp"
#include "transport/wire/qp_number.hpp"

// Linking to libibverbs would load it, perhaps from the wrong place, into any program that lists /sys.
#define LOADED(library, function)                                   \
  [] {                                                              \
    static void* const address = loaded_symbol(library, #function); \
    return reinterpret_cast<decltype(&(function))>(address);        \
  }()
#define VERBS(function) LOADED("libibverbs", function)
#define PROVIDER(function) LOADED("libmetaroce", function)

namespace metaroce::cm {
namespace {

using kernel_abi::fail;

constexpr uint32_t qkey = wire::returnable_qkey;

void* loaded_symbol(const char* library, const char* name) {
  for (const std::string& file : os::loaded_libraries(library)) {
    void* const handle = dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (void* const address = handle ? dlsym(handle, name) : nullptr) return address;
  }
  fail(ENODEV);
}

void check(int error) {
  if (error) fail(error);
}

template <class T>
Carrier::Owned<T> own(T* object, int (*destroy)(T*)) {
  if (!object) fail();
  return {object, destroy};
}

Carrier::Owned<ibv_context> open_context(const std::string& name) {
  int count = 0;
  const std::unique_ptr<ibv_device*[], void (*)(ibv_device**)> list(VERBS(ibv_get_device_list)(&count),
                                                                    VERBS(ibv_free_device_list));
  for (int i = 0; i < count; ++i) {
    if (name == list[i]->name) return own(VERBS(ibv_open_device)(list[i]), VERBS(ibv_close_device));
  }
  fail(ENODEV);
}

// With its descriptor in an Fd, the program cannot close it under us. Nor can libibverbs.
Carrier::Owned<ibv_comp_channel> create_channel(ibv_context* context, os::Fd& keeper) {
  auto channel = own(VERBS(ibv_create_comp_channel)(context), VERBS(ibv_destroy_comp_channel));
  keeper = os::Fd(channel->fd);
  channel->fd = keeper.get();
  return channel;
}

Carrier::Owned<ibv_qp> create_qp(ibv_pd* pd, ibv_cq* send_cq, ibv_cq* receive_cq, uint32_t depth) {
  ibv_qp_init_attr init{
      .send_cq = send_cq,
      .recv_cq = receive_cq,
      .cap = {.max_send_wr = depth, .max_recv_wr = depth, .max_send_sge = 1, .max_recv_sge = 1},
      .qp_type = IBV_QPT_UD,
      .sq_sig_all = 1};
  auto qp = own(VERBS(ibv_create_qp)(pd, &init), VERBS(ibv_destroy_qp));
  const auto move_to = [&](ibv_qp_state state, int mask) {
    ibv_qp_attr attributes{.qp_state = state, .qkey = qkey, .port_num = 1};
    check(VERBS(ibv_modify_qp)(qp.get(), &attributes, IBV_QP_STATE | mask));
  };
  move_to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
  move_to(IBV_QPS_RTR, 0);
  move_to(IBV_QPS_RTS, IBV_QP_SQ_PSN);
  return qp;
}

// The GRH is an IPv6 header, or ends with an IPv4 header.
Peer sender_of(const std::byte* grh, uint32_t qp_number) {
  using wire::Address;
  if ((grh[0] >> 4) == std::byte{6})
    return {Address::from_bytes(grh + 24), Address::from_bytes(grh + 8), qp_number};
  return {Address::from_v4(grh + 36), Address::from_v4(grh + 32), qp_number};
}

}  // namespace

Carrier::Carrier(const std::string& device)
    : context_(open_context(device)),
      pd_(own(VERBS(ibv_alloc_pd)(context_.get()), VERBS(ibv_dealloc_pd))),
      region_(own(VERBS(ibv_reg_mr)(pd_.get(), &buffers_, sizeof buffers_, IBV_ACCESS_LOCAL_WRITE),
                  VERBS(ibv_dereg_mr))),
      channel_(create_channel(context_.get(), channel_end_)),
      receive_cq_(own(VERBS(ibv_create_cq)(context_.get(), depth, nullptr, channel_.get(), 0),
                      VERBS(ibv_destroy_cq))),
      send_cq_(own(VERBS(ibv_create_cq)(context_.get(), depth, nullptr, nullptr, 0), VERBS(ibv_destroy_cq))),
      qp_(create_qp(pd_.get(), send_cq_.get(), receive_cq_.get(), depth)) {
  if (fcntl(descriptor(), F_SETFL, O_NONBLOCK) != 0) fail();
  for (size_t slot = 0; slot < depth; ++slot) post_receive(slot);
  check(ibv_req_notify_cq(receive_cq_.get(), 0));
}

ibv_mtu Carrier::mtu() const {
  ibv_port_attr port{};
  check(VERBS(ibv_query_port)(context_.get(), 1, reinterpret_cast<_compat_ibv_port_attr*>(&port)));
  return port.active_mtu;
}

std::shared_ptr<void> Carrier::bind(uint32_t service) {
  const auto unbind = PROVIDER(metarocedv_unbind_service);
  check(PROVIDER(metarocedv_bind_service)(qp_.get(), service));
  return {qp_.get(), [=](ibv_qp* qp) { unbind(qp, service); }};
}

Carrier::AddressHandle Carrier::address(uint8_t gid_index, const wire::Address& remote) {
  ibv_ah_attr attributes{.grh = {.sgid_index = gid_index, .hop_limit = 64}, .is_global = 1, .port_num = 1};
  std::ranges::copy(remote.bytes, attributes.grh.dgid.raw);
  return own(VERBS(ibv_create_ah)(pd_.get(), &attributes), VERBS(ibv_destroy_ah));
}

void Carrier::send(const AddressHandle& address, uint32_t qp_number, const Message& message) {
  for (ibv_wc done{}; ibv_poll_cq(send_cq_.get(), 1, &done) == 1;) sending_.at(done.wr_id).reset();
  const size_t slot = next_slot_;
  if (sending_[slot]) return;

  const std::vector<std::byte> bytes = encode(message);
  std::ranges::copy(bytes, buffers_.sends[slot].begin());
  ibv_sge data = entry(buffers_.sends[slot], bytes.size());
  ibv_send_wr work{.wr_id = slot, .sg_list = &data, .num_sge = 1, .opcode = IBV_WR_SEND};
  work.wr.ud = {address.get(), qp_number, qkey};
  ibv_send_wr* bad = nullptr;
  if (ibv_post_send(qp_.get(), &work, &bad) != 0) return;
  sending_[slot] = address;
  next_slot_ = (slot + 1) % depth;
}

void Carrier::receive(const std::function<void(const Peer&, const Message&)>& deliver) {
  ibv_cq* cq = nullptr;
  void* unused = nullptr;
  if (VERBS(ibv_get_cq_event)(channel_.get(), &cq, &unused) != 0) return;
  VERBS(ibv_ack_cq_events)(cq, 1);
  check(ibv_req_notify_cq(cq, 0));

  // Whatever comes after these raises another event, so a flood cannot keep us here.
  ibv_wc done{};
  for (size_t taken = 0; taken < depth && ibv_poll_cq(cq, 1, &done) == 1; ++taken) {
    if (done.status == IBV_WC_WR_FLUSH_ERR) continue;
    const Buffer buffer = buffers_.receives.at(done.wr_id);
    post_receive(done.wr_id);
    if (done.status != IBV_WC_SUCCESS || done.byte_len < sizeof(ibv_grh)) continue;
    const auto message = decode(std::span(buffer).first(done.byte_len).subspan(sizeof(ibv_grh)));
    // One that fails is as good as lost, and must not hold up those behind it.
    kernel_abi::as_system_call([&] {
      if (message) deliver(sender_of(buffer.data(), done.src_qp), *message);
      return 0;
    });
  }
}

void Carrier::post_receive(size_t slot) {
  ibv_sge room = entry(buffers_.receives[slot], sizeof(Buffer));
  ibv_recv_wr work{.wr_id = slot, .sg_list = &room, .num_sge = 1};
  ibv_recv_wr* bad = nullptr;
  check(ibv_post_recv(qp_.get(), &work, &bad));
}

ibv_sge Carrier::entry(const Buffer& buffer, size_t length) const {
  return {reinterpret_cast<uintptr_t>(buffer.data()), static_cast<uint32_t>(length), region_->lkey};
}

}  // namespace metaroce::cm
