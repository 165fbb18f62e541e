// An open device: one NIC behind the shim, its queries and its async events.
#pragma once

#include <unistd.h>

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "provider/backend.hpp"
#include "provider/event_queue.hpp"
#include "provider/gid_table.hpp"
#include "provider/libibverbs.hpp"
#include "provider/use.hpp"

namespace metaroce::provider {

struct Qp;

class Context {
 public:
  // Sets `verbs.async_fd`, which libibverbs closes.
  explicit Context(ibv_context& verbs);
  ~Context();

 private:
  struct Descriptor {
    int fd;
    OpenFile file{fd};
    explicit Descriptor(int opened);
    Descriptor(const Descriptor&) = delete;
    ~Descriptor();
  };
  const Descriptor sink_, async_write_end_;

 public:
  // The queue of a completion channel, shared by the CQs that use it.
  std::shared_ptr<EventQueue> events_of(const ibv_comp_channel& channel);

  const pid_t process = getpid();
  metaroce_shim_ops shim{};
  metaroce_shim_nic* nic = nullptr;
  metaroce_shim_limits limits{.size = sizeof limits};
  GidTable gids;
  EventQueue async_events;
  UseCount pds{0}, mrs{0}, mws{0}, ahs{0}, cqs{0}, srqs{0}, qps{0};

  // Held while a QP is made, modified or destroyed, since its tags share a state.
  std::mutex qp_mutex;
  std::multimap<uint32_t, Qp*> tags;  // By the QP's number.

 private:
  const EventQueue::Source port_events_;
  std::mutex channels_mutex_;
  std::map<int, std::weak_ptr<EventQueue>> channels_;  // By descriptor.
};

Context& context_of(ibv_context* context);
// The same, but a forked child first opens the device anew. librdmacm gives it the parent's context and PD.
Context& own_context_of(ibv_context* verbs);
// Held while a child replaces what it has inherited.
std::mutex& renewal_mutex();

// Owns `command_fd`. Returns null and sets errno on failure.
ibv_context* open_context(ibv_device* device, int command_fd);
void add_context_verbs(verbs_context_ops& ops);

}  // namespace metaroce::provider
