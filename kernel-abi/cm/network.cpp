#include "kernel-abi/cm/network.hpp"

#include <stdexcept>

#include "kernel-abi/discovery.hpp"

namespace metaroce::cm {

// Asking netlink would be most of the cost of a connection.
const std::vector<kernel_abi::Device>& Network::devices() {
  if (!changes_) changes_.emplace();
  if (changes_->changed()) devices_.reset();
  if (!devices_) {
    devices_ = kernel_abi::current_devices();
    ways_.clear();
  }
  return *devices_;
}

std::optional<Attachment> Network::attachment_of(const wire::Address& gid, int interface) {
  for (const kernel_abi::Device& device : devices()) {
    if (interface && gid.is_link_local_v6() && device.interface.index != interface) continue;
    if (const auto index = device.gid_index(gid)) return Attachment{device, *index};
  }
  return std::nullopt;
}

std::optional<Attachment> Network::first_attachment() {
  for (const kernel_abi::Device& device : devices()) {
    for (const wire::Address& gid : device.gids) {
      if (const auto index = device.gid_index(gid)) return Attachment{device, *index};
    }
  }
  return std::nullopt;
}

Carrier& Network::carrier(const kernel_abi::Device& device) {
  if (!carriers_.contains(device.interface.index)) {
    auto made = std::make_unique<Carrier>(device.name());
    watch_(made->descriptor());
    carriers_.emplace(device.interface.index, std::move(made));
  }
  return *carriers_.at(device.interface.index);
}

std::shared_ptr<void> Network::bind(uint32_t service, const kernel_abi::Device& device) {
  std::erase_if(services_, [](const auto& each) { return each.second.expired(); });
  std::shared_ptr<void> binding = services_[service].lock();
  if (!binding) services_[service] = binding = carrier(device).bind(service);
  return binding;
}

void Network::send(const Peer& peer, const Message& message) {
  constexpr size_t max_ways = 1024;
  const std::pair key(peer.local, peer.remote);
  try {
    if (!ways_.contains(key)) {
      const auto local = attachment_of(peer.local);
      if (!local) return;
      if (ways_.size() >= max_ways) ways_.clear();
      Carrier& through = carrier(local->device);
      ways_.emplace(key, Way{&through, through.address(local->gid_index, peer.remote)});
    }
    const Way& way = ways_.at(key);
    way.carrier->send(way.address, peer.qp_number, message);
  } catch (const std::runtime_error&) {
    ways_.erase(key);
  }
}

bool Network::inquire(const Peer& peer, Time now) {
  constexpr size_t max_inquiries = 64;
  const auto local = attachment_of(peer.local);
  // Only the built-in back end is sure to have a socket.
  if (!local || !local->device.backend.is_built_in()) return false;
  const netdev::Interface& interface = local->device.interface;
  if (inquiries_.size() >= max_inquiries && !inquiries_.contains(peer.remote))
    inquiries_.erase(inquiries_.begin());
  Inquiry& inquiry =
      inquiries_.try_emplace(peer.remote, peer.remote, udp_port_, interface.index).first->second;
  if (interface.framing == wire::Framing::udp && inquiry.is_refused(now)) return true;
  // Probes go to the dead process's socket until another process there notices. Any of them may get a message
  // for a service that cannot exist, and it then looks who is alive.
  constexpr int copies = 3;
  for (int left = inquiry.ask(now) ? copies : 0; left > 0; --left)
    send({peer.local, peer.remote, UINT32_MAX}, {.type = Type::wait});
  return false;
}

void Network::receive(const std::function<void(const Peer&, const Message&)>& deliver) {
  for (const auto& [index, each] : carriers_) {
    each->receive([&](const Peer& from, const Message& message) {
      inquiries_.erase(from.remote);
      deliver(from, message);
    });
  }
}

}  // namespace metaroce::cm
