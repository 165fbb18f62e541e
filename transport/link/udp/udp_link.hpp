#pragma once

#include "transport/link/udp/port_group.hpp"
#include "transport/link/udp/udp_receiver.hpp"
#include "transport/link/udp/udp_sender.hpp"

namespace metaroce::link {

// A link that receives on `slot` and sends from at most `source_ports` sockets.
class UdpLink final : public Link {
 public:
  UdpLink(const Slot& slot, uint16_t port, unsigned source_ports, Headers headers = Headers::any)
      : slot_(slot),
        sender_(port, SourcePorts(source_ports, slot.socket, headers), ingress_, counters_),
        receiver_(slot, port, ingress_, counters_) {}

  Buffer take(const Destination& to, size_t stride) override { return sender_.take(to, stride); }
  void send(const Batch& batch) override { sender_.send(batch); }
  void arrived(uint32_t ticket, uint32_t packets) override { sender_.arrived(ticket, packets); }
  bool trim() override { return sender_.trim(); }
  uint16_t source_port(const wire::Route& route) override { return sender_.source_port(route); }

  std::span<const Batch> receive() override { return receiver_.receive(); }
  int descriptor() const override { return receiver_.descriptor(); }
  void hand_on(const wire::Route& route, std::span<const std::byte> packet) override {
    receiver_.hand_on(route, packet);
  }

  void set_snapshot(const std::shared_ptr<const netdev::Snapshot>& snapshot) override {
    ingress_.set_snapshot(snapshot);
    sender_.forget_routes();
    if (slot_.group != nullptr) slot_.group->show_choice(slot_.index, *snapshot);
  }
  std::shared_ptr<void> add_plane(const wire::Address& local) override { return ingress_.add_plane(local); }

  Counters counters() const override {
    Counters counters = counters_;
    counters.rx_overflow = receiver_.overflow();
    return counters;
  }

  bool admits(int interface) const { return ingress_.admits(interface); }
  bool ring_doorbell(unsigned slot) { return receiver_.ring_doorbell(slot); }
  // The slots that have rung ours in the last `receive`.
  std::optional<unsigned> next_caller() { return receiver_.next_caller(); }

 private:
  const Slot slot_;
  Counters counters_;
  Ingress ingress_;
  UdpSender sender_;
  UdpReceiver receiver_;
};

}  // namespace metaroce::link
