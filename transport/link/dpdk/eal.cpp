#include "transport/link/dpdk/eal.hpp"

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <future>
#include <iterator>
#include <mutex>

#include "transport/link/dpdk/choices.hpp"

namespace metaroce::link::dpdk {
namespace {

// Both queues, and what waits for a neighbour or stays on this host.
constexpr unsigned buffers = 3 * descriptors - 1;
constexpr unsigned megabytes_for_port = 48;

// Nothing is probed but what is named, and nothing is shared with another process.
std::vector<std::string> arguments_for(const std::vector<Choice>& choices, const std::string& more) {
  std::vector<std::string> arguments{"metaroce", "--no-telemetry", "--log-level=*:error",
                                     "--lcores=0@" + std::to_string(sched_getcpu())};
  for (const Choice& each : choices)
    arguments.push_back((each.is_virtual() ? "--vdev=" : "--allow=") + each.device);
  if (std::ranges::all_of(choices, &Choice::is_virtual)) {
    const std::string memory = std::to_string(megabytes_for_port * (choices.size() + 1));
    arguments.insert(arguments.end(), {"--no-pci", "--no-huge", "--no-shconf", "-m", memory});
  } else {
    arguments.emplace_back("--in-memory");
  }
  std::ranges::copy(words_of(more), std::back_inserter(arguments));
  return arguments;
}

// DPDK's complaints are not for the program's output. The first few explain a failure.
class Complaints {
 public:
  Complaints() {
    const auto write = [](void* cookie, const char* text, size_t size) -> ssize_t {
      auto& self = *static_cast<Complaints*>(cookie);
      const std::lock_guard lock(self.mutex_);
      const size_t kept = std::min(size, self.text_.size() - 1 - self.size_);
      std::replace_copy(text, text + kept, &self.text_[self.size_], '\n', ' ');
      self.size_ += kept;
      return size;
    };
    rte_openlog_stream(fopencookie(this, "w", {.write = write}));
  }

  os::Error failure(const std::string& action, int code) {
    const std::lock_guard lock(mutex_);
    return {code != 0 ? code : EINVAL, "DPDK cannot " + action + ": " + text_.data() + "(" +
                                           rte_strerror(code) + "); see `dpdk_ports` and `dpdk_options`"};
  }

 private:
  std::mutex mutex_;
  std::array<char, 320> text_{};
  size_t size_ = 0;
};

Device start(const Choice& choice, Complaints& complaints) {
  const auto check = [&](int result) {
    if (result < 0) throw complaints.failure("start " + choice.name(), -result);
  };
  Device device{.interface = choice.interface.index,
                .largest_frame = wire::ethernet_header_size + choice.mtu()};
  uint16_t& port = device.port;
  rte_eth_dev_info info{};
  check(rte_eth_dev_get_port_by_name(choice.name().c_str(), &port));
  check(rte_eth_dev_info_get(port, &info));

  constexpr uint64_t make = RTE_ETH_TX_OFFLOAD_IPV4_CKSUM | RTE_ETH_TX_OFFLOAD_UDP_CKSUM;
  constexpr uint64_t verify = RTE_ETH_RX_OFFLOAD_IPV4_CKSUM | RTE_ETH_RX_OFFLOAD_UDP_CKSUM;
  device.makes_checksums = (info.tx_offload_capa & make) == make;
  rte_eth_conf configuration{};
  configuration.txmode.offloads = device.makes_checksums ? make : 0;
  configuration.rxmode.offloads = info.rx_offload_capa & verify;
  // Virtual devices pass jumbo frames, but some will not admit it.
  configuration.rxmode.mtu =
      choice.is_virtual() ? std::min<uint32_t>(choice.mtu(), RTE_ETHER_MTU) : choice.mtu();
  check(rte_eth_dev_configure(port, 1, 1, &configuration));

  const int node = rte_eth_dev_socket_id(port);
  device.pool = rte_pktmbuf_pool_create(("metaroce" + std::to_string(port)).c_str(), buffers, 0, 0,
                                        RTE_PKTMBUF_HEADROOM + choice.room(), node);
  check(device.pool != nullptr ? 0 : -rte_errno);
  uint16_t rx = descriptors;
  uint16_t tx = descriptors;
  check(rte_eth_dev_adjust_nb_rx_tx_desc(port, &rx, &tx));
  check(rte_eth_rx_queue_setup(port, 0, rx, node, nullptr, device.pool));
  check(rte_eth_tx_queue_setup(port, 0, tx, node, nullptr));
  // Starting it imposes this mode on an interface that is shared.
  if (choice.is_promiscuous) check(rte_eth_promiscuous_enable(port));
  check(rte_eth_dev_start(port));
  rte_eth_allmulticast_enable(port);  // For neighbour discovery. A port that has no filter refuses.
  rte_ether_addr mac{};
  check(rte_eth_macaddr_get(port, &mac));
  std::ranges::copy(mac.addr_bytes, device.mac.begin());
  return device;
}

// It needs a thread of its own, which DPDK pins to a core and whose signal mask DPDK's threads inherit.
std::vector<Device> start_all(const std::vector<Choice>& choices, const std::string& options) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, nullptr);

  // DPDK keeps pointers to both.
  static auto& complaints = *new Complaints;
  static auto& arguments = *new auto(arguments_for(choices, options));
  std::vector<char*> words(arguments.size() + 1);
  for (size_t i = 0; i < arguments.size(); ++i) words[i] = arguments[i].data();
  if (rte_eal_init(arguments.size(), words.data()) < 0) throw complaints.failure("start", rte_errno);

  std::vector<Device> devices;
  devices.reserve(choices.size());
  for (const Choice& each : choices) devices.push_back(start(each, complaints));
  return devices;
}

}  // namespace

const std::vector<Device>& start_devices(const Options& options,
                                         const std::vector<netdev::Interface>& interfaces) {
  static const auto& devices = *new std::shared_future(
      std::async(std::launch::async, start_all, choose(options, interfaces), options.dpdk_options).share());
  static const pid_t owner = getpid();
  if (getpid() != owner)
    throw os::Error(EBUSY, "DPDK's ports belong to the parent process; use `exec` after `fork`");
  return devices.get();
}

}  // namespace metaroce::link::dpdk
