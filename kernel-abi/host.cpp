#include "kernel-abi/host.hpp"

#include <mutex>

#include "kernel-abi/per_process.hpp"
#include "transport/settings/settings.hpp"

namespace metaroce::kernel_abi {
namespace {

std::vector<std::string> wanted_interfaces() {
  try {
    return settings::load().devices;
  } catch (const settings::Error&) {
    return {};  // Opening any device then fails, and says why.
  }
}

struct Host {
  std::mutex mutex;
  DeviceTable table{wanted_interfaces()};
};

}  // namespace

std::vector<Device> current_devices() {
  Host& host = per_process<Host>();
  const std::lock_guard lock(host.mutex);
  return host.table.update(link::list_interfaces(link::Speeds::skip), link::default_route_interface);
}

}  // namespace metaroce::kernel_abi
