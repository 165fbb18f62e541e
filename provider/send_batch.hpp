// The ibv_wr_* interface: its calls build an ordinary list of work requests, posted whole or not at all.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <memory>
#include <mutex>
#include <span>

namespace metaroce::provider {

struct Qp;

class SendBatch {
 public:
  explicit SendBatch(const ibv_qp_cap& cap);

  // From `start` to `end`, no other thread enters.
  void start();
  void end() { mutex_.unlock(); }

  ibv_send_wr& add(ibv_wr_opcode opcode, uint64_t id, unsigned flags);
  ibv_send_wr& last();
  void set_scatter_list(std::span<const ibv_sge> list);
  void set_inline_data(std::span<const ibv_data_buf> buffers);

  // The first fault of the batch, since the calls that build it return nothing.
  int error() const { return error_; }
  ibv_send_wr* list() { return count_ ? requests_.get() : nullptr; }

 private:
  void fail(int error, const char* cause);

  const ibv_qp_cap cap_;
  // Room for a full send queue, whose pages stay untouched until a batch reaches them.
  const std::unique_ptr<ibv_send_wr[]> requests_;
  const std::unique_ptr<ibv_sge[]> entries_;
  const std::unique_ptr<std::byte[]> inline_data_;
  ibv_send_wr discarded_{};  // What is built after a fault.
  std::mutex mutex_;
  size_t count_ = 0;
  int error_ = 0;
};

// Refuses `operations`, a set of ibv_qp_create_send_ops_flags, unless the QP's type has them all.
void enable_send_batch(Qp& qp, uint64_t operations);

}  // namespace metaroce::provider
