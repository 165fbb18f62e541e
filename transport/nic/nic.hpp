// An open device, and the things that the shim's handles stand for.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "shim/metaroce_shim.h"

namespace metaroce::nic {

class Adapter;

// Something that lives until the program destroys it, or closes its device.
struct Resource {
  explicit Resource(metaroce_shim_nic& owner) : nic(owner) {}
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;
  virtual ~Resource() = default;

  metaroce_shim_nic& nic;
};

}  // namespace metaroce::nic

struct metaroce_shim_nic {
  std::shared_ptr<metaroce::nic::Adapter> adapter;
  std::string interface;
  int index = 0;
  metaroce_shim_host events{};
  void* cookie = nullptr;

  void raise(ibv_event_type type, void* object) const { events.async(cookie, type, object); }

  template <class T>
  T* adopt(std::unique_ptr<T> resource) {
    T* const adopted = resource.get();
    const std::lock_guard lock(mutex);
    resources[adopted] = std::move(resource);
    return adopted;
  }
  void destroy(metaroce::nic::Resource* resource) {
    std::unique_lock lock(mutex);
    const auto ended = resources.extract(resource);
    lock.unlock();
  }

  std::mutex mutex;
  std::unordered_map<metaroce::nic::Resource*, std::unique_ptr<metaroce::nic::Resource>> resources;
};

struct metaroce_shim_pd : metaroce::nic::Resource {
  using Resource::Resource;
};

struct metaroce_shim_cq : metaroce::nic::Resource {
  using Resource::Resource;
};

struct metaroce_shim_srq : metaroce::nic::Resource {
  using Resource::Resource;
};

struct metaroce_shim_qp : metaroce::nic::Resource {
  using Resource::Resource;
};
