// The devices of one process, and a carrier on each that it has used.
#pragma once

#include <functional>
#include <map>

#include "kernel-abi/cm/carrier.hpp"
#include "kernel-abi/cm/inquiry.hpp"
#include "kernel-abi/devices.hpp"

namespace metaroce::cm {

// The place of one GID.
struct Attachment {
  kernel_abi::Device device;
  uint8_t gid_index = 0;

  const wire::Address& gid() const { return device.gids[gid_index]; }
};

class Network {
 public:
  // `watch` is told each descriptor that is readable when `receive` has something.
  Network(std::function<void(int)> watch, uint16_t udp_port)
      : watch_(std::move(watch)), udp_port_(udp_port) {}

  // `interface`, if not 0, tells link-local addresses apart.
  std::optional<Attachment> attachment_of(const wire::Address& gid, int interface = 0);
  // The first GID of the first device that has one.
  std::optional<Attachment> first_attachment();

  Carrier& carrier(const kernel_abi::Device& device);

  // Shared by all in this process who bind one service.
  std::shared_ptr<void> bind(uint32_t service, const kernel_abi::Device& device);

  // What cannot be sent is lost, as it might be on the way.
  void send(const Peer& peer, const Message& message);
  // As Surroundings::inquire.
  bool inquire(const Peer& peer, Time now);
  void receive(const std::function<void(const Peer&, const Message&)>& deliver);

 private:
  struct Way {
    Carrier* carrier;
    Carrier::AddressHandle address;
  };

  const std::vector<kernel_abi::Device>& devices();

  std::function<void(int)> watch_;
  const uint16_t udp_port_;
  std::optional<netdev::InterfaceWatch> changes_;
  std::optional<std::vector<kernel_abi::Device>> devices_;
  std::map<int, std::unique_ptr<Carrier>> carriers_;  // By interface index.
  std::map<std::pair<wire::Address, wire::Address>, Way> ways_;
  std::map<wire::Address, Inquiry> inquiries_;  // Of the hosts that are silent.
  std::map<uint32_t, std::weak_ptr<void>> services_;
};

}  // namespace metaroce::cm
