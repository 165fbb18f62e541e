// An open device of the NIC's own provider, what was made on it, and the thread that passes its events on.
#pragma once

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <list>
#include <mutex>
#include <unordered_map>

#include "backends/verbs/failure.hpp"
#include "backends/verbs/port.hpp"

namespace metaroce::verbs {

class Connection;
class Nic;

// What the shim's handles point to. The NIC's own object has its address as its context.
struct Handle {
  explicit Handle(Nic& nic, void* cookie = nullptr) : nic(nic), cookie(cookie) {}
  Handle(const Handle&) = delete;
  virtual ~Handle() = default;

  Nic& nic;
  void* const cookie;
  std::list<std::unique_ptr<Handle>>::iterator place;
};

// A write may become two requests, so each send queue and CQ of the NIC is this many times as deep as ours.
inline constexpr int pieces = 2;

class Nic {
 public:
  Nic(const metaroce_shim_device& device, const metaroce_shim_host& host, void* cookie);
  ~Nic();

  ibv_context* context() const { return context_.get(); }
  ibv_comp_channel* channel() const { return channel_.get(); }
  // A forked child has no thread, and must leave its parent's objects alone.
  bool is_inherited() const { return getpid() != owner_; }

  // The rest needs `mutex`.

  template <class Kind, class... Arguments>
  Kind* make(Arguments&&... arguments) {
    auto made = std::make_unique<Kind>(*this, std::forward<Arguments>(arguments)...);
    Kind* const handle = made.get();
    handle->place = handles_.insert(handles_.end(), std::move(made));
    return handle;
  }
  void destroy(Handle& handle) { handles_.erase(handle.place); }

  // The entry for a local address, on whichever port has it.
  std::optional<ibv_gid_entry> find_gid(const ibv_gid& gid);

  const metaroce_shim_host& host;
  const Port port;
  metaroce_shim_limits limits{.size = sizeof limits};
  bool is_software = false;  // The software NIC applies our settings by itself, and carries longer messages.

  std::mutex mutex;
  std::unordered_map<uint32_t, Handle*> regions;          // By lkey.
  std::unordered_map<uint32_t, Connection*> connections;  // By QP number.

 private:
  void find_limits();
  void start_thread();
  void relay_events();
  void relay(const ibv_async_event& event);

  void* const cookie_;
  const pid_t owner_ = getpid();
  Owned<ibv_context> context_;
  Owned<ibv_comp_channel> channel_;
  std::list<std::unique_ptr<Handle>> handles_;  // Oldest first, so each after those that it uses.
  std::vector<ibv_gid_entry> gids_;
  std::atomic<bool> gids_are_stale_ = true;
  int stop_ = -1;
  pthread_t thread_{};
};

}  // namespace metaroce::verbs
