// A UD QP on one device, which carries the connection manager's messages. We are an ordinary client of
// whichever libibverbs the program has loaded.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <functional>
#include <memory>
#include <string>

#include "kernel-abi/cm/connections.hpp"
#include "transport/os/fd.hpp"

namespace metaroce::cm {

class Carrier {
 public:
  template <class T>
  using Owned = std::unique_ptr<T, int (*)(T*)>;
  // Shared with each send that still needs it.
  using AddressHandle = std::shared_ptr<ibv_ah>;

  explicit Carrier(const std::string& device);

  // Readable when `receive` has something.
  int descriptor() const { return channel_->fd; }
  ibv_mtu mtu() const;

  // The service's messages come here for as long as the result lives. Fails with EADDRINUSE.
  std::shared_ptr<void> bind(uint32_t service);

  AddressHandle address(uint8_t gid_index, const wire::Address& remote);
  // With the queue full, the message is lost like any other.
  void send(const AddressHandle& address, uint32_t qp_number, const Message& message);
  void receive(const std::function<void(const Peer&, const Message&)>& deliver);

 private:
  static constexpr size_t depth = 512;
  using Buffer = std::array<std::byte, sizeof(ibv_grh) + max_message_size>;

  void post_receive(size_t slot);
  ibv_sge entry(const Buffer& buffer, size_t length) const;

  struct {
    std::array<Buffer, depth> receives;
    std::array<Buffer, depth> sends;
  } buffers_{};
  Owned<ibv_context> context_;
  Owned<ibv_pd> pd_;
  Owned<ibv_mr> region_;
  os::Fd channel_end_;
  Owned<ibv_comp_channel> channel_;
  Owned<ibv_cq> receive_cq_;
  Owned<ibv_cq> send_cq_;
  std::array<AddressHandle, depth> sending_;  // By slot. Null: it is free.
  size_t next_slot_ = 0;
  Owned<ibv_qp> qp_;
};

}  // namespace metaroce::cm
