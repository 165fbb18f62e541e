// The kernel's own connection manager, for the addresses that no device of ours has.
//
// Where there is one, each id of ours begins with a twin there. Its address decides which of the two goes on.
// A wildcard listener keeps both.
#pragma once

#include <rdma/rdma_user_cm.h>

#include <functional>
#include <memory>
#include <optional>

#include "kernel-abi/command.hpp"
#include "transport/os/fd.hpp"

namespace metaroce::cm {

// Whether the program has a kernel's device open, and none of ours.
bool has_chosen_kernel();

class Kernel {
 public:
  // The handle of an id there, which ends with it.
  using Twin = std::shared_ptr<const uint32_t>;

  // `watch` is told the descriptor that is readable when there is an event.
  explicit Kernel(std::function<void(int)> watch) : watch_(std::move(watch)) {}

  // Its events will bear `uid`. Null: the kernel has no connection manager, or refuses.
  Twin create(uint64_t uid, uint16_t port_space, uint8_t qp_type);
  // Of a connection request.
  Twin adopt(uint32_t handle);
  std::optional<rdma_ucm_event_resp> next_event();

  // Gives the command to a twin, and returns 0 or an errno. `room` is that for its response.
  template <class Command>
  int call(const Twin& twin, uint32_t type, Command command, uint16_t room = 0) {
    command.id = *twin;
    return write(type, command, room);
  }

 private:
  template <class Command>
  int write(uint32_t type, const Command& command, uint16_t room) {
    const struct [[gnu::packed]] {
      rdma_ucm_cmd_hdr header;
      Command command;
    } whole{{type, sizeof command, room}, command};
    return write(std::as_bytes(std::span(&whole, 1)));
  }
  int write(kernel_abi::Bytes bytes);

  std::function<void(int)> watch_;
  std::optional<os::Fd> channel_;  // One for the whole process, opened at the first need.
};

}  // namespace metaroce::cm
