// The eBPF program that gives each batch to the socket of its slot, as it enters the host.
//
// SO_REUSEPORT cannot keep users apart: whoever holds one socket of a group can detach the group's filter, or
// connect the socket and get all of a peer's packets. So no user holds a socket that is bound to the port.
#pragma once

#include <sys/types.h>

#include "tools/serve/bpf.hpp"
#include "transport/link/udp/port_group.hpp"

namespace metaroce::server {

// The service's own socket, in the slot that no process has.
constexpr uint32_t own_slot = link::max_slots;
constexpr size_t services_for_slot = 16;

struct Owner {
  uint32_t slot = 0;
  uid_t user = 0;
  link::Mailbox mailbox;
};

// All that the service knows. It lives in the kernel for as long as the program is attached.
struct Tables {
  // Takes over those of the program with this ID, if there is one. Throws os::Error.
  static Tables open(std::optional<uint32_t> program);

  // By slot. The kernel removes a socket when its last holder closes it, and that frees the slot.
  bpf::Map<uint32_t, uint64_t> sockets;
  // By slot, and by service. Void while the slot has no socket.
  bpf::Map<uint32_t, Owner> owners;
  // The host's own. Packets for others are only passing through.
  bpf::Map<wire::Address, uint8_t> addresses;
};

// A batch goes to the owner of its first packet if all are for the same user. One for several users goes to
// the service, or is dropped if none runs. One for nobody is left alone. Throws os::Error.
os::Fd load_classifier(const Tables& tables, uint16_t port);

}  // namespace metaroce::server
