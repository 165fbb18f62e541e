#include "kernel-abi/discovery.hpp"

#include <mutex>

#include "kernel-abi/backends.hpp"
#include "kernel-abi/per_process.hpp"

namespace metaroce::kernel_abi {
namespace {

struct Host {
  explicit Host(const settings::Settings& settings = settings_or_defaults())
      : table(settings.devices),
        backends(settings.backends),
        framing(settings.framing()),
        planes(settings.planes.size()) {}

  std::mutex mutex;
  DeviceTable table;
  Backends backends;
  wire::Framing framing;
  size_t planes;
};

// A back end may look at the kernel's devices while it is loaded or probes, and then sees none of ours.
struct Listing {
  Listing() { is_running = true; }
  Listing(const Listing&) = delete;
  ~Listing() { is_running = false; }

  static inline thread_local bool is_running = false;
};

}  // namespace

settings::Settings settings_or_defaults() {
  try {
    return settings::load();
  } catch (const settings::Error&) {
    return {};  // Opening any device then fails, and says why.
  }
}

std::vector<Device> current_devices() {
  if (Listing::is_running) return {};
  const Listing listing;
  Host& host = per_process<Host>();
  const std::lock_guard lock(host.mutex);
  const auto interfaces = netdev::list_interfaces(netdev::Speeds::skip, host.framing);
  auto devices = host.backends.assign(host.table.update(interfaces, netdev::default_route_interface));
  for (Device& device : devices) device.planes = host.planes;
  return devices;
}

}  // namespace metaroce::kernel_abi
