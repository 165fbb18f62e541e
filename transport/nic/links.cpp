#include "transport/nic/links.hpp"

#include <dlfcn.h>

#include <cstring>
#include <filesystem>

#include "transport/link/dpdk/module.hpp"
#include "transport/link/ethernet/ethernet_link.hpp"
#include "transport/link/memory/memory_link.hpp"
#include "transport/netdev/interfaces.hpp"
#include "transport/protection/mcrc.hpp"
#include "transport/protection/plain.hpp"
#include "transport/psp/options.hpp"

namespace metaroce::nic {
namespace {

std::string own_folder() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&own_folder), &self);
  return std::filesystem::canonical(self.dli_fname).parent_path();
}

// It is never unloaded, since DPDK's threads run for as long as the process.
template <class Module>
const Module& load(const std::string& libraries, const std::string& name, const std::string& what,
                   const char* cure) {
  const std::string file =
      (libraries.empty() ? own_folder() : libraries) + "/metaroce/libmetaroce-" + name + ".so";
  void* const library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw os::Error(ENOENT, "cannot load " + what + ": " + dlerror() + "; " + cure);
  const auto* const module = static_cast<const Module*>(dlsym(library, ("metaroce_" + name).c_str()));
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
  return load<link::dpdk::Module>(libraries, "dpdk", "the DPDK link",
                                  "install metaroce-dpdk, or build again with libdpdk-dev installed")
      .make_link({settings.dpdk_ports, settings.dpdk_options, settings.devices,
                  static_cast<uint16_t>(settings.udp_port), settings.source_ports},
                 netdev::list_interfaces(netdev::Speeds::skip));
}

std::unique_ptr<protection::Protection> make_protection(const settings::Settings& settings,
                                                        const link::Slot& slot,
                                                        const monitor::Monitor* monitor,
                                                        const std::string& libraries) {
  if (settings.key_file.empty())
    return std::make_unique<protection::Plain>(wire::has_mcrc(settings.framing()));
  psp::Options options{settings.key_file, slot.index, settings.key_lifetime};
  if (monitor != nullptr)
    options.log = [monitor](const std::string& line) { monitor->log()("%s", line.c_str()); };
  if (!settings.key_log.empty()) {
    options.key_log = [file = std::make_shared<monitor::OutputFile>("key_log", settings.key_log)](
                          const std::string& line) { file->write(line); };
  }
  return load<psp::Module>(libraries, "psp", "PSP", "install GnuTLS").make(options);
}

uint32_t protection_size(const settings::Settings& settings) {
  if (!settings.key_file.empty()) return psp::overhead;
  return wire::has_mcrc(settings.framing()) ? protection::mcrc_size : 0;
}

}  // namespace metaroce::nic
