#include "transport/link/udp/port_group.hpp"
#include "transport/link/udp/udp_receiver.hpp"
#include "transport/link/udp/udp_sender.hpp"

namespace metaroce::link {
namespace {

class UdpLink final : public Link {
 public:
  UdpLink(const Slot& slot, uint16_t port, unsigned source_ports)
      : sender_(port, SourcePorts(source_ports, slot.socket), host_, counters_),
        receiver_(slot.socket, port, host_, counters_) {}

  std::span<std::byte> reserve(const wire::Route& route, size_t size) override {
    return sender_.reserve(route, size);
  }
  void commit() override { sender_.commit(); }
  void flush() override { sender_.flush(); }
  uint16_t source_port(uint16_t entropy) override { return sender_.source_port(entropy); }

  std::span<const Batch> receive() override { return receiver_.receive(); }
  int descriptor() const override { return receiver_.descriptor(); }
  void hand_on(const wire::Route& route, std::span<const std::byte> packet) override {
    receiver_.hand_on(route, packet);
  }

  Counters counters() const override {
    Counters counters = counters_;
    counters.rx_overflow = receiver_.overflow();
    return counters;
  }

 private:
  Counters counters_;
  netdev::HostAddresses host_;
  UdpSender sender_;
  UdpReceiver receiver_;
};

}  // namespace

std::unique_ptr<Link> make_udp_link(const Slot& slot, uint16_t port, unsigned source_ports) {
  return std::make_unique<UdpLink>(slot, port, source_ports);
}

}  // namespace metaroce::link
