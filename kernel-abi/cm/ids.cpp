// The life of an id, and of its events.
#include "kernel-abi/cm/manager.hpp"
#include "kernel-abi/error.hpp"

namespace metaroce::cm {

Id& Manager::add(Id id) {
  // Handles stay small, as a kernel's do: librdmacm has a table by handle, which never shrinks.
  if (next_handle_ > 2 * ids_.size() + 64) next_handle_ = 0;
  while (ids_.contains(next_handle_)) ++next_handle_;
  id.handle = next_handle_++;
  return ids_[id.handle] = std::move(id);
}

Id& Manager::create(Channel& channel, uint64_t uid, Space space, bool datagram) {
  return add({.uid = uid, .channel = &channel, .space = space, .datagram = datagram});
}

Id& Manager::find(const Channel& channel, uint32_t handle) {
  const auto found = ids_.find(handle);
  if (found == ids_.end()) kernel_abi::fail(ENOENT);
  if (found->second.channel != &channel) kernel_abi::fail(EINVAL);
  return found->second;
}

void Manager::destroy(Id& id) {
  if (id.channel) {
    for (const Event& event : id.channel->extract(id.handle)) {
      if (event.body.id != id.handle) destroy(ids_.at(event.body.id));  // A request that was never seen.
    }
  }
  connections_.release(id.token, now());
  by_token_.erase(id.token);
  std::erase(listeners_, &id);
  ids_.erase(uint32_t{id.handle});
}

void Manager::migrate(Id& id, Channel& channel) {
  for (const Event& event : id.channel->extract(id.handle)) channel.push(event);
  id.channel = &channel;
}

rdma_ucm_event_resp Manager::take_event(Channel& channel) {
  Event event = channel.pop();
  Id& owner = ids_.at(event.owner);
  ++owner.events_reported;
  event.body.uid = owner.uid;
  if (event.body.id != owner.handle) {
    ++owner.room;
    ids_.at(event.body.id).channel = &channel;
  }
  return event.body;
}

void Manager::close(const Channel& channel) {
  std::vector<Id*> owned;
  for (auto& [handle, id] : ids_) {
    if (id.channel == &channel) owned.push_back(&id);
  }
  for (Id* const id : owned) destroy(*id);
}

}  // namespace metaroce::cm
