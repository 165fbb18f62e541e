#include "transport/link/udp/port_group.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "transport/link/udp/rendezvous.hpp"
#include "transport/link/udp/steering.hpp"
#include "transport/os/system.hpp"

namespace metaroce::link {
namespace {

// The group's memory. Any write may be its writer's last, so each leaves it valid.
struct Shared {
  std::array<SlotStatus, max_slots> statuses;
  std::atomic<uint32_t> slots_made;
  std::atomic<uint32_t> changes;                            // To what the filter is made from.
  std::array<std::atomic<Service>, max_services> services;  // Void if the slot has no owner.
  std::array<std::atomic<Mailbox>, max_slots> mailboxes;    // Only a served group has these.
};
static_assert(std::atomic<Service>::is_always_lock_free && std::atomic<Mailbox>::is_always_lock_free);

// No file has this identity, so all of the slot's QP numbers rest first.
constexpr uint64_t foreign_ledger = 1;

// To own a slot or a service is to hold a POSIX lock on that byte of the memory, which death lets go.
flock one_byte(short type, uint32_t byte) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
}

bool set_lock(int memory, short type, uint32_t byte) {
  flock lock = one_byte(type, byte);
  return fcntl(memory, F_SETLK, &lock) == 0;
}

// False: another process has it.
bool try_lock(int memory, uint32_t byte) {
  if (set_lock(memory, F_WRLCK, byte)) return true;
  if (errno != EAGAIN && errno != EACCES) throw os::system_error("lock shared memory");
  return false;
}

bool is_locked_by_another(int memory, uint32_t byte) {
  flock lock = one_byte(F_WRLCK, byte);
  return fcntl(memory, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

// What came for an earlier owner is of no use. The bound is for a peer that is still sending.
void discard_queued(int socket) {
  for (int left = 1 << 16; left > 0 && recv(socket, nullptr, 0, MSG_DONTWAIT) >= 0;) --left;
}

}  // namespace

struct PortGroup::State {
  explicit State(uint16_t port)
      : port(port),
        broker(Broker::find(port)),
        rendezvous(port, sizeof(Shared), broker ? broker->join() : "") {}

  bool is_live(unsigned slot) const {
    return (slot < max_slots && ours[slot]) || is_locked_by_another(rendezvous.memory_file(), slot);
  }
  std::atomic<Service>* find(uint32_t name) const {
    const auto found =
        std::ranges::find(shared->services, name, [](auto& entry) { return entry.load().name; });
    return found == shared->services.end() ? nullptr : &*found;
  }
  bool has_service(uint32_t name) const {
    const auto* const entry = find(name);
    return entry != nullptr && ours[entry->load().slot % max_slots];
  }
  void forget_services(const auto& is_void) {
    for (auto& entry : shared->services) {
      if (Service seen = entry; seen.name != 0 && is_void(seen)) entry.compare_exchange_strong(seen, {});
    }
  }
  void release(unsigned slot) {
    ours[slot] = false;
    set_lock(rendezvous.memory_file(), F_UNLCK, slot);
  }
  bool add_service(uint32_t name, uint16_t slot);
  void remove_service(uint32_t name);
  bool bind_served(uint32_t name, unsigned slot);
  void take(unsigned slot, os::Fd socket);
  std::optional<unsigned> claim_free(unsigned limit, unsigned first);
  std::optional<unsigned> claim_served(unsigned limit, unsigned first);
  bool attach_filter();
  bool refresh() noexcept;

  const uint16_t port;
  const std::optional<Broker> broker;
  Rendezvous rendezvous;
  Shared* const shared = static_cast<Shared*>(rendezvous.memory());
  std::mutex rendezvous_mutex;
  std::mutex mutex;  // POSIX locks do not keep a process's own threads apart.
  std::array<std::atomic<bool>, max_slots> ours{};
  std::map<unsigned, os::Fd> sockets;
  std::chrono::steady_clock::time_point next_tidy;
};

bool PortGroup::State::attach_filter() {
  std::vector<unsigned> live;
  for (unsigned slot = 0; slot < shared->slots_made; ++slot) {
    if (is_live(slot)) live.push_back(slot);
  }
  // The slot may have found an owner since.
  forget_services(
      [&](Service old) { return !std::ranges::binary_search(live, old.slot) && !is_live(old.slot); });
  if (broker) return true;
  std::vector<Service> services;
  for (const Service service : shared->services) {
    if (service.name != 0) services.push_back(service);
  }
  return steer(sockets.begin()->second.get(), live, services);
}

// Rebuilds the filter, again if that may have undone another member's change. On failure, with errno,
// the old filter serves.
bool PortGroup::State::refresh() noexcept {
  try {
    for (uint32_t seen = ++shared->changes; !sockets.empty() && attach_filter();) {
      if (const uint32_t now = shared->changes; std::exchange(seen, now) == now) return true;
    }
  } catch (const std::bad_alloc&) {
    errno = ENOMEM;
  }
  return false;
}

void PortGroup::State::take(unsigned slot, os::Fd socket) {
  forget_services([&](Service old) { return old.slot == slot; });
  shared->statuses[slot].senders = 0;
  ++shared->statuses[slot].life;
  sockets[slot] = std::move(socket);
  discard_queued(sockets[slot].get());
  for (uint32_t made = 0; made <= slot && !shared->slots_made.compare_exchange_weak(made, slot + 1);) {
  }
  ours[slot] = true;
  if (!refresh()) throw os::system_error("attach a filter to UDP port " + std::to_string(port));
}

std::optional<unsigned> PortGroup::State::claim_free(unsigned limit, unsigned first) {
  for (unsigned slot = first; slot < std::min(limit, max_slots); ++slot) {
    if (ours[slot] || !try_lock(rendezvous.memory_file(), slot)) continue;
    try {
      take(slot, rendezvous.store().fetch(slot, port));
    } catch (...) {
      release(slot);
      sockets.erase(slot);
      throw;
    }
    return slot;
  }
  return std::nullopt;
}

std::optional<unsigned> PortGroup::State::claim_served(unsigned limit, unsigned first) {
  auto grant = broker->claim(limit, first);
  if (!grant) return std::nullopt;
  const unsigned slot = grant->slot;
  if (ours[slot] || !try_lock(rendezvous.memory_file(), slot))
    throw os::system_error("take slot " + std::to_string(slot), EBUSY);
  try {
    shared->mailboxes[slot] = grant->mailbox;
    if (grant->had_other_user) shared->statuses[slot].ledger_file = foreign_ledger;
    take(slot, std::move(grant->socket));
  } catch (...) {
    release(slot);
    sockets.erase(slot);
    throw;
  }
  return slot;
}

bool PortGroup::State::add_service(uint32_t name, uint16_t slot) {
  const Service added{name, slot, static_cast<uint16_t>(shared->changes)};
  return std::ranges::any_of(shared->services, [&](auto& entry) {
    Service none;
    return entry.compare_exchange_strong(none, added);
  });
}

void PortGroup::State::remove_service(uint32_t name) {
  forget_services([&](Service old) { return old.name == name; });
  set_lock(rendezvous.memory_file(), F_UNLCK, name);
}

// Once it is ours among this user's processes.
bool PortGroup::State::bind_served(uint32_t name, unsigned slot) {
  try {
    if (broker->bind(name, slot)) return true;
  } catch (...) {
    remove_service(name);
    throw;
  }
  remove_service(name);
  return false;
}

PortGroup::PortGroup(uint16_t port) {
  const os::NoCancel no_cancel;
  state_ = std::make_unique<State>(port);
}

PortGroup::~PortGroup() {
  if (state_->rendezvous.memory_file() < 0) return;
  for (const auto& [slot, socket] : state_->sockets) state_->release(slot);
  state_->refresh();
}

uint16_t PortGroup::port() const { return state_->port; }

std::optional<Slot> PortGroup::claim(unsigned limit, unsigned first) {
  const os::NoCancel no_cancel;
  const std::lock_guard guard(state_->mutex);
  const auto slot = state_->broker ? state_->claim_served(limit, first) : state_->claim_free(limit, first);
  if (!slot) return std::nullopt;
  return Slot{*slot, state_->sockets[*slot].get(), this};
}

std::span<SlotStatus> PortGroup::statuses() {
  return std::span(state_->shared->statuses).first(std::min<unsigned>(state_->shared->slots_made, max_slots));
}

std::optional<Mailbox> PortGroup::mailbox_of(unsigned slot) const {
  if (!state_->broker) return std::nullopt;
  return slot < max_slots ? state_->shared->mailboxes[slot].load() : Mailbox{};
}

int PortGroup::memory_file() const { return state_->rendezvous.memory_file(); }

int PortGroup::rendezvous() const { return state_->rendezvous.descriptor(); }

void PortGroup::admit() {
  const os::NoCancel no_cancel;
  const std::lock_guard guard(state_->rendezvous_mutex);
  state_->rendezvous.admit();
}

bool PortGroup::bind_service(uint32_t service, unsigned slot) {
  State& state = *state_;
  const std::lock_guard guard(state.mutex);
  service |= wire::service_bit;
  if (!state.sockets.contains(slot)) throw os::system_error("bind a service to another's slot", EINVAL);
  if (state.has_service(service) || !try_lock(state.rendezvous.memory_file(), service)) return false;
  state.forget_services([&](Service old) { return old.name == service; });
  const bool fits = state.add_service(service, slot) || (state.refresh() && state.add_service(service, slot));
  if (fits && state.refresh()) return !state.broker || state.bind_served(service, slot);

  const int code = errno;
  state.remove_service(service);
  state.refresh();
  if (!fits) throw os::Error(ENOSPC, "this host has too many listeners on MetaRoCE; close some");
  throw os::system_error("steer one more listener (net.core.optmem_max bounds the filter)", code);
}

void PortGroup::unbind_service(uint32_t service) {
  const std::lock_guard guard(state_->mutex);
  service |= wire::service_bit;
  if (!state_->has_service(service)) return;
  if (state_->broker) state_->broker->unbind(service, state_->find(service)->load().slot);
  state_->remove_service(service);
  state_->refresh();
}

void PortGroup::tidy() noexcept {
  const std::unique_lock guard(state_->mutex, std::try_to_lock);
  const auto now = std::chrono::steady_clock::now();
  if (!guard || now < state_->next_tidy) return;
  state_->next_tidy = now + std::chrono::milliseconds(100);
  state_->refresh();
}

bool PortGroup::is_bound(uint32_t service) const { return owner_of(service | wire::service_bit).has_value(); }

std::optional<unsigned> PortGroup::owner_of(uint32_t qp) const {
  const bool is_service = (qp & wire::service_bit) != 0;
  const auto* const entry = is_service ? state_->find(qp) : nullptr;
  if (is_service && entry == nullptr) return std::nullopt;
  const unsigned slot = is_service ? entry->load().slot : wire::slot_of(qp);
  return is_live(slot) ? std::optional(slot) : std::nullopt;
}

void PortGroup::show_choice(unsigned slot, const netdev::Snapshot& snapshot) {
  std::array<uint64_t, 4> chosen{};
  for (const netdev::Interface& each : snapshot.interfaces) {
    if (snapshot.is_chosen(each.index))
      chosen[each.index / 64 % chosen.size()] |= uint64_t{1} << each.index % 64;
  }
  for (size_t i = 0; i < chosen.size(); ++i)
    state_->shared->statuses[slot].unchosen[i] = snapshot.chosen ? ~chosen[i] : 0;
}

std::optional<unsigned> PortGroup::chooser_of(int interface) {
  const std::span<const SlotStatus> all = statuses();
  const auto index = static_cast<unsigned>(interface);
  for (unsigned slot = 0; slot < all.size(); ++slot) {
    const auto& unchosen = all[slot].unchosen;
    if ((unchosen[index / 64 % unchosen.size()] >> index % 64 & 1) == 0 && is_live(slot)) return slot;
  }
  return std::nullopt;
}

bool PortGroup::is_live(unsigned slot) const { return slot < max_slots && state_->is_live(slot); }

bool pass_on(const Slot& slot, Link& link, const Batch& packets) {
  if (packets.at(0).size() < steered_bytes) return false;
  const uint32_t qp = destination_of(packets.bytes);
  if (wire::slot_of(qp) == slot.index) return false;
  if (packets.bytes[0] == std::byte{control_opcode}) slot.group->tidy();
  if (const auto owner = slot.group->owner_of(qp); !owner || *owner == slot.index) return false;
  packets.for_each([&](wire::Bytes packet) { link.hand_on(packets.route, packet); });
  return true;
}

}  // namespace metaroce::link
