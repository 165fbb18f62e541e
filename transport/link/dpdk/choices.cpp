#include "transport/link/dpdk/choices.hpp"

#include <linux/capability.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <iterator>
#include <numeric>
#include <sstream>

#include "transport/os/fd.hpp"

namespace metaroce::link::dpdk {
namespace {

bool has_capability(int capability) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  return syscall(SYS_capget, &header, sets.data()) != 0 || (sets[0].effective >> capability & 1) != 0;
}

// The driver locks its rings in memory, so the limit on that bounds them.
unsigned frames_that_fit(size_t bytes_for_each) {
  for (unsigned frames = descriptors; frames >= 64; frames /= 2) {
    const size_t size = frames * bytes_for_each;
    void* const probe = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);
    if (probe == MAP_FAILED) continue;
    munmap(probe, size);
    return frames;
  }
  throw os::Error(ENOMEM, "DPDK cannot lock its rings in memory; raise `ulimit -l`, or grant CAP_IPC_LOCK");
}

// Names the driver that shares an interface with the kernel, through a packet socket.
void share(Choice& choice, unsigned frames) {
  const std::string& name = choice.interface.name;
  if (!has_capability(CAP_NET_RAW) || !has_capability(CAP_NET_ADMIN)) {
    throw os::Error(EPERM, "DPDK needs the capabilities CAP_NET_RAW and CAP_NET_ADMIN to share " + name +
                               " with the kernel; grant them, or name a device in `dpdk_ports`");
  }
  const os::Fd probe(socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0));
  ifreq request{};
  name.copy(request.ifr_name, sizeof request.ifr_name - 1);
  choice.is_promiscuous =
      ioctl(probe.get(), SIOCGIFFLAGS, &request) == 0 && (request.ifr_flags & IFF_PROMISC) != 0;
  ethtool_value merges{ETHTOOL_GGRO};
  request.ifr_data = reinterpret_cast<char*>(&merges);
  if (ioctl(probe.get(), SIOCETHTOOL, &request) == 0 && merges.data != 0) {
    throw os::Error(
        EOPNOTSUPP,
        "DPDK cannot take apart the packets that the kernel merges; run `ethtool -K " + name + " gro off`");
  }
  std::ostringstream device;
  device.imbue(std::locale::classic());
  device << "net_af_packet" << choice.interface.index << ",iface=" << name << ",framesz=" << choice.room()
         << ",blocksz=" << std::lcm(choice.room(), getpagesize()) << ",framecnt=" << frames;
  choice.device = device.str();
}

Choice parse(const std::string& word, const std::vector<netdev::Interface>& interfaces) {
  const size_t equals = word.find('=');
  const auto named = std::ranges::find(interfaces, word.substr(0, equals), &netdev::Interface::name);
  if (named == interfaces.end() || equals + 1 == word.size()) {
    throw os::Error(EINVAL,
                    "`dpdk_ports` cannot have '" + word +
                        "'; a word must be INTERFACE or INTERFACE=DEVICE, with an interface of `ip link`");
  }
  return {*named, equals == std::string::npos ? "" : word.substr(equals + 1)};
}

bool gets_a_device(const netdev::Interface& interface, const std::vector<std::string>& devices) {
  if (!devices.empty()) return std::ranges::count(devices, interface.name) != 0;
  return interface.up && !interface.addresses.empty() && !interface.addresses[0].is_link_local_v6();
}

}  // namespace

std::vector<Choice> choose(const Options& options, const std::vector<netdev::Interface>& interfaces) {
  std::vector<Choice> choices;
  for (const std::string& word : words_of(options.dpdk_ports)) choices.push_back(parse(word, interfaces));
  const bool takes_all = choices.empty();
  for (const netdev::Interface& each : interfaces) {
    if (takes_all && each.ethernet && gets_a_device(each, options.devices)) choices.push_back({each});
  }
  if (choices.empty())
    throw os::Error(ENODEV, "no Ethernet interface has an address for DPDK; set `dpdk_ports`");

  size_t ring_bytes = 0;  // For a frame each way on every shared interface.
  for (const Choice& each : choices) ring_bytes += each.device.empty() ? 2 * each.room() : 0;
  for (Choice& each : choices) {
    if (each.device.empty()) share(each, frames_that_fit(ring_bytes));
  }
  return choices;
}

std::vector<std::string> words_of(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

}  // namespace metaroce::link::dpdk
