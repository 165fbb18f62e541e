// The UDP link's wire, without the kernel.
#include <sys/timerfd.h>

#include <algorithm>
#include <array>
#include <deque>
#include <random>

#include "transport/link/dpdk/port.hpp"
#include "transport/link/ingress.hpp"
#include "transport/os/fd.hpp"
#include "transport/os/system.hpp"

namespace metaroce::link::dpdk {
namespace {

using namespace std::chrono_literals;
using Time = Port::Time;

constexpr unsigned first_port = 49152, port_count = 65536 - first_port;
constexpr size_t most_looped = 4096;

// Few drivers can wake a thread. This descriptor is readable all the while that there is traffic, so that
// the thread spins, and at growing intervals when there is none.
class Ticker {
 public:
  Ticker() {
    if (!timer_) throw os::system_error("make a timer");
    ring_in(1ns);
  }

  int descriptor() const { return timer_.get(); }
  void note_traffic(Time now) {
    last_traffic_ = now;
    if (now < rings_at_) ring_in(1ns);
    rings_at_ = {};
  }
  void note_silence(Time now) {
    if (now < last_traffic_ + spin || now < rings_at_) return;
    const auto nap = std::min<std::chrono::nanoseconds>(now - last_traffic_, longest_nap);
    rings_at_ = now + nap;
    ring_in(nap);
  }

 private:
  static constexpr auto spin = 50us, longest_nap = 250us;

  // It is never read, so it stays readable until it is set again.
  void ring_in(std::chrono::nanoseconds time) {
    const itimerspec when{.it_value = {0, time.count()}};
    timerfd_settime(timer_.get(), 0, &when, nullptr);
  }

  const os::Fd timer_{timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)};
  Time last_traffic_;
  Time rings_at_;
};

class DpdkLink final : public Link {
 public:
  DpdkLink(const Options& options, const std::vector<Device>& devices) : source_ports_(options.source_ports) {
    for (const Device& device : devices) ports_.emplace_back(device, options.udp_port, ingress_, counters_);
    batches_.reserve((ports_.size() + 1) * max_burst);
  }

  // An mbuf holds one packet.
  Buffer take(const Destination& to, size_t stride) override;
  void send(const Batch& batch) override;
  void flush() override;
  uint16_t source_port(const wire::Route& route) override {
    return first_port + (port_offset_ + route.entropy % source_ports_) % port_count;
  }

  std::span<const Batch> receive() override;
  int descriptor() const override { return ticker_.descriptor(); }
  // If a device lets several processes share it, each sees every frame.
  void hand_on(const wire::Route& /*route*/, std::span<const std::byte> /*packet*/) override {}

  void set_snapshot(const std::shared_ptr<const netdev::Snapshot>& snapshot) override;
  std::shared_ptr<void> add_plane(const wire::Address& local) override { return ingress_.add_plane(local); }
  void require(const netdev::Interface& interface) const override;
  Counters counters() const override { return counters_; }

 private:
  struct Looped {
    wire::Route route;
    std::vector<std::byte> packet;
  };

  // The interface of the port that has the address, or 0.
  int owner(const wire::Address& address);

  const unsigned source_ports_;
  const unsigned port_offset_ = std::random_device()() % port_count;
  Counters counters_;
  Ingress ingress_;
  std::deque<Port> ports_;
  Ticker ticker_;
  Time now_ = Time::clock::now();  // As of the last burst.
  std::vector<Batch> batches_;

  wire::Route route_;
  Port* exit_ = nullptr;  // Of the reserved packet. None: it lies in `spare_`.
  bool has_sent_ = false;
  // Packets for this process itself, the first few of which the last `receive` gave out.
  std::deque<Looped> looped_;
  size_t looped_given_ = 0;
  std::array<std::byte, 65536> spare_;
};

int DpdkLink::owner(const wire::Address& address) {
  const auto found =
      std::ranges::find_if(ports_, [&](Port& port) { return port.neighbours().is_ours(address); });
  return found != ports_.end() ? found->interface() : 0;
}

Buffer DpdkLink::take(const Destination& to, size_t stride) {
  const wire::Route& route = to.route;
  route_ = route;
  route_.entropy = source_port(route);
  const auto port = std::ranges::find(ports_, route.path.interface, &Port::interface);
  if (port != ports_.end() && owner(route.path.remote) == 0) {
    exit_ = &*port;
    if (const auto room = port->reserve(route_, stride); !room.empty()) return {room};
  }
  exit_ = nullptr;
  return {std::span(spare_).first(stride)};
}

void DpdkLink::send(const Batch& batch) {
  has_sent_ = true;
  if (exit_ != nullptr) return exit_->commit(route_, now_);
  const int interface = owner(route_.path.remote);
  if (interface == 0 || looped_.size() >= most_looped) {
    ++counters_.tx_dropped;
    return;
  }
  route_.path = {route_.path.remote, route_.path.local, interface};
  try {
    looped_.push_back({route_, {batch.bytes.begin(), batch.bytes.end()}});
    ++counters_.tx_packets;
    counters_.tx_bytes += batch.bytes.size();
  } catch (const std::bad_alloc&) {
    ++counters_.tx_dropped;
  }
}

void DpdkLink::flush() {
  if (!std::exchange(has_sent_, false)) return;
  for (Port& port : ports_) port.flush();
  ticker_.note_traffic(now_ = Time::clock::now());
}

std::span<const Batch> DpdkLink::receive() {
  now_ = Time::clock::now();
  batches_.clear();
  for (Port& port : ports_) port.receive(batches_, now_);
  for (; looped_given_ != 0; --looped_given_) looped_.pop_front();
  while (looped_given_ < std::min(looped_.size(), max_burst)) {
    const Looped& each = looped_[looped_given_++];
    batches_.push_back({each.route, each.packet, each.packet.size()});
  }

  counters_.rx_packets += batches_.size();
  for (const Batch& batch : batches_) counters_.rx_bytes += batch.bytes.size();
  if (batches_.empty()) {
    ticker_.note_silence(now_);
  } else {
    ticker_.note_traffic(now_);
  }
  counters_.rx_unchosen += std::erase_if(
      batches_, [&](const Batch& batch) { return !ingress_.admits(batch.route.path.interface); });
  return batches_;
}

void DpdkLink::set_snapshot(const std::shared_ptr<const netdev::Snapshot>& snapshot) {
  ingress_.set_snapshot(snapshot);
  for (Port& port : ports_) {
    const netdev::Interface* const found = snapshot->at(port.interface());
    port.neighbours().set_addresses(found != nullptr ? found->addresses : std::vector<wire::Address>());
  }
}

void DpdkLink::require(const netdev::Interface& interface) const {
  if (std::ranges::count(ports_, interface.index, &Port::interface) != 0) return;
  throw os::Error(
      ENODEV, interface.name + " has no DPDK port; name it in `dpdk_ports`, or leave it out of `devices`");
}

std::unique_ptr<Link> make_link(const Options& options, const std::vector<netdev::Interface>& interfaces) {
  return std::make_unique<DpdkLink>(options, start_devices(options, interfaces));
}

}  // namespace
}  // namespace metaroce::link::dpdk

const metaroce::link::dpdk::Module metaroce_dpdk{METAROCE_VERSION, metaroce::link::dpdk::make_link};
