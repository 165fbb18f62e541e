// How the processes of one user share a UDP port.
//
// Each holds one or more slots. A slot is a socket in one SO_REUSEPORT group, and the top byte of a
// 24-bit QP number names it, so the kernel's filter steers every packet straight to its owner.
//
// Where `metaroce serve` runs, it has the port, and gives out the slots and steers to them. The group is then
// only what one user's processes share, and it knows nothing of other users' slots.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "transport/link/link.hpp"
#include "transport/link/udp/broker.hpp"
#include "transport/wire/qp_number.hpp"

namespace metaroce::link {

constexpr unsigned max_slots = 255;
// What a slot's owner shows to the whole group, in shared memory. It outlasts the owner.
struct alignas(64) SlotStatus {
  std::atomic<uint32_t> senders;     // QPs that are sending to this slot,
  std::atomic<uint32_t> drain_mbps;  // how fast it can take their data,
  std::atomic<int64_t> updated_ns;   // and when that was so, on CLOCK_MONOTONIC.
  // A bit for the low byte of an interface's index, set if the slot has chosen no interface with that byte.
  std::array<std::atomic<uint64_t>, 4> unchosen;
  std::atomic<uint64_t> ledger_file;  // Where it notes its QP numbers.
  std::atomic<uint32_t> life;         // Counts its owners.
};

class PortGroup;

struct Slot {
  unsigned index = 0;
  int socket = -1;  // Bound to the port for IPv4 and IPv6, and empty. The group owns it.
  PortGroup* group = nullptr;
};

// One for each process. It is thread-safe, and once made it waits for no other process but the service.
class PortGroup {
 public:
  // Joins the group, or founds it. Throws Error if the port belongs to another program or user.
  explicit PortGroup(uint16_t port);
  ~PortGroup();

  uint16_t port() const;
  // Takes the lowest free slot from `first` on, until this object ends. None: all below `limit` are taken.
  // Throws Error.
  std::optional<Slot> claim(unsigned limit = max_slots, unsigned first = 0);
  // Whether a process has it now. This costs a system call.
  bool is_live(unsigned slot) const;
  // Of every slot that has ever been claimed.
  std::span<SlotStatus> statuses();

  // Of a slot of this user's. None: the port is not served, and all slots are reached through it.
  std::optional<Mailbox> mailbox_of(unsigned slot) const;

  // The file that those lie in, within its first MiB. The rest is for the memory link.
  int memory_file() const;

  // Readable when a process asks to join. Any member answers, with `admit`, which never blocks.
  int rendezvous() const;
  void admit();

  // Steers a service's packets to a slot of ours. False: a live process has it. Control packets for a
  // service or a slot that nobody has go to some live slot. Throws Error.
  bool bind_service(uint32_t service, unsigned slot);
  void unbind_service(uint32_t service);
  bool is_bound(uint32_t service) const;
  // The live slot that has a QP number or a service.
  std::optional<unsigned> owner_of(uint32_t qp) const;

  // Tells the group which interfaces a slot of ours takes packets from.
  void show_choice(unsigned slot, const netdev::Snapshot& snapshot);
  // A live slot that has chosen the interface.
  std::optional<unsigned> chooser_of(int interface);

  // Mends a filter that a death has left out of date. To be called when a control packet comes to the wrong
  // slot; it does its work at most ten times a second.
  void tidy() noexcept;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// For packets that came to `slot`, all for one QP that it does not have. Hands them on if another slot has
// it.
bool pass_on(const Slot& slot, Link& link, const Batch& packets);

}  // namespace metaroce::link
