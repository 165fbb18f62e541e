// Which interfaces a link takes packets from: the chosen ones, and the planes.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "transport/netdev/snapshot.hpp"

namespace metaroce::link {

class Ingress {
 public:
  const netdev::Snapshot& snapshot() const { return *snapshot_; }
  void set_snapshot(std::shared_ptr<const netdev::Snapshot> snapshot) { snapshot_ = std::move(snapshot); }

  // As for Link.
  std::shared_ptr<void> add_plane(const wire::Address& local) {
    if (!snapshot_->chosen) return nullptr;
    std::erase_if(planes_, [](const auto& plane) { return plane.expired(); });
    for (const auto& plane : planes_) {
      if (auto known = plane.lock(); known && *known == local) return known;
    }
    auto added = std::make_shared<wire::Address>(local);
    planes_.push_back(added);
    return added;
  }

  bool admits(int arrival) const {
    if (snapshot_->is_chosen(arrival)) return true;
    const netdev::Interface* const interface = snapshot_->at(arrival);
    return interface != nullptr && std::ranges::any_of(planes_, [&](const auto& plane) {
             const auto local = plane.lock();
             return local && std::ranges::count(interface->addresses, *local) != 0;
           });
  }

 private:
  std::shared_ptr<const netdev::Snapshot> snapshot_ = std::make_shared<netdev::Snapshot>();
  std::vector<std::weak_ptr<wire::Address>> planes_;
};

}  // namespace metaroce::link
