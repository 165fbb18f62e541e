#include "transport/nic/links.hpp"

#include <dlfcn.h>

#include <cstring>
#include <filesystem>

#include "transport/link/dpdk/module.hpp"
#include "transport/link/ethernet/ethernet_link.hpp"
#include "transport/link/memory/memory_link.hpp"
#include "transport/netdev/interfaces.hpp"
#include "transport/protection/plain.hpp"

namespace metaroce::nic {
namespace {

std::string own_folder() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&own_folder), &self);
  return std::filesystem::canonical(self.dli_fname).parent_path();
}

// It is never unloaded, since DPDK's threads run for as long as the process.
const link::dpdk::Module& load_dpdk(const std::string& libraries) {
  const std::string file = libraries + "/metaroce/libmetaroce-dpdk.so";
  void* const library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw os::Error(ENOENT, std::string("cannot load the DPDK link: ") + dlerror() +
                                "; install metaroce-dpdk, or build again with libdpdk-dev installed");
  }
  const auto* const module = static_cast<const link::dpdk::Module*>(dlsym(library, "metaroce_dpdk"));
  if (module == nullptr || std::strcmp(module->version, METAROCE_VERSION) != 0) {
    throw os::Error(ENOEXEC, file + " is not of metaroce " METAROCE_VERSION "; install the one that is");
  }
  return *module;
}

}  // namespace

std::unique_ptr<link::Link> make_link(const settings::Settings& settings, const link::Slot& slot,
                                      const std::string& libraries) {
  if (settings.link == "udp") {
    auto udp = std::make_unique<link::UdpLink>(slot, settings.udp_port, settings.source_ports);
    if (settings.same_host == "link") return udp;
    return link::with_memory_link(std::move(udp), slot);
  }
  if (settings.link != "dpdk") return link::make_ethernet_link(settings.framing(), slot.index);
  return load_dpdk(libraries.empty() ? own_folder() : libraries)
      .make_link({settings.dpdk_ports, settings.dpdk_options, settings.devices,
                  static_cast<uint16_t>(settings.udp_port), settings.source_ports},
                 netdev::list_interfaces(netdev::Speeds::skip));
}

std::unique_ptr<protection::Protection> make_protection(const settings::Settings& settings) {
  return std::make_unique<protection::Plain>(wire::has_mcrc(settings.framing()));
}

}  // namespace metaroce::nic
