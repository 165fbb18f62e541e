#include "transport/link/port_group.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <random>
#include <thread>

#include "transport/link/door.hpp"
#include "transport/link/steering.hpp"
#include "transport/link/system.hpp"

namespace metaroce::link {
namespace {

// The group's memory. Any write may be its writer's last, so each leaves it valid.
struct Shared {
  std::array<SlotBoard, max_slots> boards;
  std::atomic<uint32_t> slots_made;
  std::atomic<uint32_t> turns_taken;
  std::array<std::atomic<Service>, max_services> services;  // Void if the slot has no owner.
};
static_assert(std::atomic<Service>::is_always_lock_free);

// To own a slot is to hold a POSIX lock on that byte of the memory, which death lets go.
// The next byte is the turn to change the vault, the services and the filter.
constexpr unsigned turn_byte = max_slots;

flock one_byte(short type, unsigned byte) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
}

bool set_lock(int memory, short type, unsigned byte) {
  flock lock = one_byte(type, byte);
  return fcntl(memory, F_SETLK, &lock) == 0;
}

bool is_locked_by_another(int memory, unsigned byte) {
  flock lock = one_byte(F_WRLCK, byte);
  return fcntl(memory, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

// What came for an earlier owner is of no use. The bound is for a peer that is still sending.
void discard_queued(int socket) {
  for (int left = 1 << 16; left > 0 && recv(socket, nullptr, 0, MSG_DONTWAIT) >= 0;) --left;
}

}  // namespace

struct PortGroup::State {
  class Turn;

  explicit State(uint16_t port) : port(port), door(port, sizeof(Shared)) {
    void* mapped = mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, door.memory(), 0);
    if (mapped == MAP_FAILED) throw system_error("map shared memory");
    shared = static_cast<Shared*>(mapped);
  }
  ~State() { munmap(shared, sizeof(Shared)); }

  bool is_live(unsigned slot) const {
    return (slot < max_slots && ours[slot]) || is_locked_by_another(door.memory(), slot);
  }
  std::atomic<Service>* find(uint32_t name) const {
    const auto found =
        std::ranges::find(shared->services, name, [](auto& entry) { return entry.load().name; });
    return found == shared->services.end() ? nullptr : &*found;
  }
  void release(unsigned slot) {
    ours[slot] = false;
    set_lock(door.memory(), F_UNLCK, slot);
  }
  void take(unsigned slot);
  bool refresh();
  void try_refresh(int patience_ms) noexcept;

  const uint16_t port;
  Door door;
  Shared* shared = nullptr;
  std::mutex door_mutex;
  std::mutex turn_mutex;  // POSIX locks do not keep a process's own threads apart.
  std::array<std::atomic<bool>, max_slots> ours{};
  std::map<unsigned, Fd> sockets;
  std::atomic<std::chrono::steady_clock::time_point> next_tidy{};
};

class PortGroup::State::Turn {
 public:
  explicit Turn(State& state, int patience_ms = 5000)
      : guard_(state.turn_mutex), memory_(state.door.memory()) {
    uint32_t seen = state.shared->turns_taken;
    for (int waited_ms = 0; !set_lock(memory_, F_WRLCK, turn_byte); ++waited_ms) {
      if (errno != EAGAIN && errno != EACCES) throw system_error("lock shared memory");
      if (const uint32_t now = state.shared->turns_taken; std::exchange(seen, now) != now) waited_ms = 0;
      if (waited_ms == patience_ms) {
        throw Error(ETIMEDOUT, "a MetaRoCE program was stopped while it changed the sharing of UDP port " +
                                   std::to_string(state.port) + "; resume or end it (`lslocks` names it)");
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    ++state.shared->turns_taken;
  }
  ~Turn() { set_lock(memory_, F_UNLCK, turn_byte); }

 private:
  NoCancel no_cancel_;
  std::lock_guard<std::mutex> guard_;
  int memory_;
};

// Forgets the services of slots without an owner, and rebuilds the filter.
bool PortGroup::State::refresh() {
  std::vector<unsigned> live;
  for (unsigned slot = 0; slot < shared->slots_made; ++slot) {
    if (is_live(slot)) live.push_back(slot);
  }
  std::vector<Service> services;
  for (auto& entry : shared->services) {
    const Service service = entry;
    if (service.name == 0) continue;
    if (std::ranges::binary_search(live, service.slot)) {
      services.push_back(service);
    } else {
      entry = Service{};
    }
  }
  return steer(sockets.begin()->second.get(), live, services);
}

void PortGroup::State::try_refresh(int patience_ms) noexcept {
  try {
    const Turn turn(*this, patience_ms);
    if (!sockets.empty()) refresh();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The old filter serves until the next change.
  }
}

void PortGroup::State::take(unsigned slot) {
  sockets[slot] = door.vault().fetch(slot, port);
  discard_queued(sockets[slot].get());
  for (auto& entry : shared->services) {
    if (entry.load().slot == slot) entry = Service{};
  }
  if (slot >= shared->slots_made) {
    shared->boards[slot].next_qp = std::random_device()() & 0xffff;
    shared->slots_made = slot + 1;
  }
  shared->boards[slot].senders = 0;
  ours[slot] = true;
  if (!refresh()) throw system_error("attach a filter to UDP port " + std::to_string(port));
}

PortGroup::PortGroup(uint16_t port) {
  const NoCancel no_cancel;
  state_ = std::make_unique<State>(port);
}

PortGroup::~PortGroup() {
  if (state_->door.memory() < 0) return;
  for (const auto& [slot, socket] : state_->sockets) state_->release(slot);
  state_->try_refresh(200);
}

uint16_t PortGroup::port() const { return state_->port; }

std::optional<Slot> PortGroup::claim(unsigned limit) {
  const State::Turn turn(*state_);
  for (unsigned slot = 0; slot < std::min(limit, max_slots); ++slot) {
    if (state_->ours[slot] || !set_lock(state_->door.memory(), F_WRLCK, slot)) continue;
    try {
      state_->take(slot);
    } catch (...) {
      state_->release(slot);
      state_->sockets.erase(slot);
      throw;
    }
    return Slot{slot, state_->sockets[slot].get()};
  }
  return std::nullopt;
}

std::span<SlotBoard> PortGroup::boards() {
  return std::span(state_->shared->boards).first(std::min<unsigned>(state_->shared->slots_made, max_slots));
}

int PortGroup::door() const { return state_->door.descriptor(); }

void PortGroup::admit() {
  const NoCancel no_cancel;
  const std::lock_guard guard(state_->door_mutex);
  state_->door.admit();
}

bool PortGroup::bind_service(uint32_t service, unsigned slot) {
  const State::Turn turn(*state_);
  service |= service_bit;
  if (!state_->sockets.contains(slot)) throw system_error("bind a service to another's slot", EINVAL);
  if (is_bound(service)) return false;
  auto* entry = state_->find(service);
  if (entry == nullptr && state_->find(0) == nullptr) state_->refresh();
  if (entry == nullptr) entry = state_->find(0);
  if (entry == nullptr) throw Error(ENOSPC, "this host has too many listeners on MetaRoCE; close some");
  *entry = Service{service, slot};
  if (state_->refresh()) return true;
  const int code = errno;
  *entry = Service{};
  throw system_error("steer one more listener (net.core.optmem_max bounds the filter)", code);
}

void PortGroup::unbind_service(uint32_t service) {
  auto* entry = state_->find(service | service_bit);
  if (entry == nullptr || !state_->ours[entry->load().slot % max_slots]) return;
  *entry = Service{};
  state_->try_refresh(200);
}

void PortGroup::tidy() noexcept {
  const auto now = std::chrono::steady_clock::now();
  if (now < state_->next_tidy.load()) return;
  state_->next_tidy = now + std::chrono::milliseconds(100);
  state_->try_refresh(0);
}

bool PortGroup::is_bound(uint32_t service) const {
  const auto* entry = state_->find(service | service_bit);
  return entry != nullptr && state_->is_live(entry->load().slot);
}

bool PortGroup::is_live(unsigned slot) const { return slot < max_slots && state_->is_live(slot); }

}  // namespace metaroce::link
