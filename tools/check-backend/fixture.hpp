// Verbs objects that clean up after themselves. Default names and addresses are the test host's.
// Helpers throw when a call fails, so they can be used from any thread.
#pragma once

#include <infiniband/verbs.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "provider/metarocedv.h"

namespace metaroce::test {

// How long we wait for what must happen, and how long we watch for what must not.
inline constexpr std::chrono::seconds patience{60};
inline constexpr std::chrono::milliseconds a_while{50};

inline constexpr unsigned all_access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                       IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND;
inline constexpr uint32_t qkey = 0x11223344;
inline constexpr size_t grh_size = sizeof(ibv_grh);

void succeed(int error, const char* what);
void wait_until(const std::function<bool()>& condition, const char* what);
void shell(const std::string& command);
bool readable(int descriptor, std::chrono::milliseconds limit);
ibv_gid gid_of(const char* address);

// The errno of a call that makes an object, or 0 if it did.
inline int refusal(const void* made) { return made ? 0 : errno; }

inline int destroy(ibv_context* object) { return ibv_close_device(object); }
inline int destroy(ibv_pd* object) { return ibv_dealloc_pd(object); }
inline int destroy(ibv_mr* object) { return ibv_dereg_mr(object); }
inline int destroy(ibv_mw* object) { return ibv_dealloc_mw(object); }
inline int destroy(ibv_ah* object) { return ibv_destroy_ah(object); }
inline int destroy(ibv_comp_channel* object) { return ibv_destroy_comp_channel(object); }
inline int destroy(ibv_cq* object) { return ibv_destroy_cq(object); }
inline int destroy(ibv_srq* object) { return ibv_destroy_srq(object); }
inline int destroy(ibv_qp* object) { return ibv_destroy_qp(object); }

template <typename Object>
class Owned {
 public:
  Owned(Object* object) : object_(object) { succeed(object ? 0 : errno, "making a verbs object"); }
  Owned(Owned&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  ~Owned() { reset(); }

  operator Object*() const { return object_; }
  Object* operator->() const { return object_; }

  // Returns the verb's result, and keeps the object if that is an error.
  int reset() {
    const int error = object_ ? destroy(object_) : 0;
    if (!error) object_ = nullptr;
    return error;
  }

 private:
  Object* object_;
};

struct Device {
  explicit Device(const std::string& interface = "eth0");

  std::optional<uint8_t> gid_index(const ibv_gid& gid) const;
  ibv_ah_attr vector(const char* local = "10.0.0.1", const char* remote = nullptr) const;
  ibv_port_attr port() const;
  ibv_cq* make_cq(int depth, ibv_comp_channel* channel = nullptr) const;
  // Acknowledges events until one of this type has come, and returns it.
  ibv_async_event await_event(ibv_event_type type) const;

  Owned<ibv_context> context;
  Owned<ibv_pd> pd;
  ibv_device_attr limits{};
  metarocedv_device_attr extras{};
};

// Zeroed pages of their own.
class Pages : public std::span<uint8_t> {
 public:
  explicit Pages(size_t size);
  Pages(const Pages&) = delete;
  ~Pages();

  uint64_t address(size_t offset = 0) const { return reinterpret_cast<uintptr_t>(data()) + offset; }
  uint64_t& word(size_t offset = 0) const { return *reinterpret_cast<uint64_t*>(data() + offset); }
  // With bytes that are never zero, and do not repeat at any multiple of an MTU.
  void fill(uint32_t seed = 1) const;
  bool blank(size_t offset = 0, size_t length = std::dynamic_extent) const;
  bool matches(const Pages& other, size_t length, size_t offset = 0, size_t other_offset = 0) const;
};

struct Buffer : Pages {
  Buffer(ibv_pd* pd, size_t size, unsigned access = all_access);
  ibv_sge sge(size_t length, size_t offset = 0) const;

  Owned<ibv_mr> mr;
};

// A send work request: signalled, unless its flags are set.
class Request {
 public:
  explicit Request(ibv_wr_opcode opcode, std::vector<ibv_sge> list = {});

  Request& at(uint64_t address, uint32_t rkey);
  Request& at(const Buffer& remote, size_t offset = 0) { return at(remote.address(offset), remote.mr->rkey); }
  Request& operands(uint64_t compare_add, uint64_t swap = 0);
  Request& to(ibv_ah* ah, uint32_t qp_num, uint32_t key = qkey);
  Request& binding(ibv_mw* window, uint32_t rkey, const ibv_mw_bind_info& info);
  Request& immediate(uint32_t value);
  Request& id(uint64_t value);
  Request& flags(unsigned value);

  ibv_send_wr* wr();

 private:
  ibv_send_wr wr_{};
  std::vector<ibv_sge> list_;
};

inline Request send(const ibv_sge& data) { return Request(IBV_WR_SEND, {data}); }
inline Request write(const ibv_sge& data) { return Request(IBV_WR_RDMA_WRITE, {data}); }
inline Request read(const ibv_sge& data) { return Request(IBV_WR_RDMA_READ, {data}); }

struct Shape {
  ibv_qp_type type = IBV_QPT_RC;
  ibv_qp_cap cap{256, 256, 4, 4, 64};
  int cq_depth = 1024;
  ibv_comp_channel* channel = nullptr;
  ibv_cq* cq = nullptr;  // In place of one of the endpoint's own.
  ibv_srq* srq = nullptr;
  bool signal_all = false;
  uint64_t send_ops = 0;
  uint32_t source_qpn = 0;

  const char* address = "10.0.0.1";
  const char* peer_address = nullptr;  // Null: the same.
  ibv_mtu mtu = IBV_MTU_1024;
  unsigned access = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
  uint32_t psn = 0xfffff0;  // The MSN soon wraps.
  uint8_t timeout = 20;
  uint8_t retry_cnt = 7;
  uint8_t rnr_retry = 7;
};

// A QP, at first in RESET, with one CQ for both its queues.
struct Endpoint {
  explicit Endpoint(const Device& device, const Shape& shape = {});

  ibv_qp_init_attr_ex init_attr() const;
  // All that any step towards RTS needs, and what the step to `state` needs of it.
  ibv_qp_attr attr(ibv_qp_state state, uint32_t peer = 0) const;
  int mask(ibv_qp_state state) const;
  int modify(ibv_qp_attr attributes, int attribute_mask) const;
  void move_to(ibv_qp_state state, uint32_t peer = 0) const;
  // Through every step that is left.
  void connect(uint32_t peer = 0) const;
  ibv_qp_attr query() const;
  ibv_qp_state state() const { return query().qp_state; }

  int try_post(Request request) const;
  void post(const Request& request) const { succeed(try_post(request), "ibv_post_send"); }
  int try_receive(std::vector<ibv_sge> list = {}, uint64_t id = 0) const;
  void receive(std::vector<ibv_sge> list = {}, uint64_t id = 0) const;
  // Waits for the next completion.
  ibv_wc next() const;
  // The same, which must be a success.
  ibv_wc done() const;
  ibv_wc_status run(const Request& request) const;
  // Whether the CQ stays empty for a while.
  bool quiet() const;

  const Device& device;
  const Shape shape;
  std::optional<Owned<ibv_cq>> own_cq;
  ibv_cq* cq;
  Owned<ibv_qp> qp;
};

void connect(const Endpoint& one, const Endpoint& other);

// Two endpoints in RTS, a filled buffer for the requester and a blank one for the responder.
struct Pair {
  explicit Pair(const Device& device, const Shape& shape = {}) : Pair(device, shape, shape) {}
  Pair(const Device& device, const Shape& requesting, const Shape& responding, size_t size = 1 << 18);

  Buffer local, remote;
  Endpoint requester, responder;
};

// The same on a device of their own.
struct Rig : Device, Pair {
  explicit Rig(const Shape& shape = {}) : Pair(*this, shape) {}
};

}  // namespace metaroce::test
