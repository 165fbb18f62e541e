// What `doctor` can check without sending a packet.
#include <fmt/format.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <fstream>
#include <set>

#include "tools/command/doctor.hpp"
#include "tools/command/environment.hpp"
#include "transport/link/udp/udp_socket.hpp"
#include "transport/os/system.hpp"

namespace metaroce::command {
namespace {

using enum Finding::Level;

// Runs a program, and returns the lines of both its outputs.
std::vector<std::string> lines_of(const std::string& program, const Environment& environment) {
  const std::unique_ptr<FILE, int (*)(FILE*)> output(std::tmpfile(), std::fclose);
  const pid_t child = output ? fork() : -1;
  if (child < 0) throw os::system_error("run " + program);
  if (child == 0) {
    dup2(fileno(output.get()), STDOUT_FILENO);
    dup2(STDOUT_FILENO, STDERR_FILENO);
    _exit(execute({program}, environment));
  }
  waitpid(child, nullptr, 0);
  std::vector<std::string> lines;
  std::ifstream text(fmt::format("/proc/self/fd/{}", fileno(output.get())));
  for (std::string line; std::getline(text, line);) lines.push_back(line);
  return lines;
}

// The offloads that are on, by the kernel's names. None: it will not say.
std::optional<std::set<std::string>> offloads_of(const std::string& interface) {
  constexpr uint32_t most = 1024;
  const os::Fd socket = link::open_udp_socket();
  const auto ask = [&](std::vector<uint32_t>& command) {
    ifreq request{};
    interface.copy(request.ifr_name, sizeof request.ifr_name - 1);
    request.ifr_data = reinterpret_cast<char*>(command.data());
    return ioctl(socket.get(), SIOCETHTOOL, &request) == 0;
  };
  // Both are a few words of header and then an array.
  std::vector<uint32_t> names{ETHTOOL_GSTRINGS, ETH_SS_FEATURES};
  names.resize(most * ETH_GSTRING_LEN / 4);
  std::vector<uint32_t> states{ETHTOOL_GFEATURES, most / 32};
  states.resize(most);
  if (!ask(names) || !ask(states)) return std::nullopt;
  const auto* const strings = reinterpret_cast<const ethtool_gstrings*>(names.data());
  const auto* const features = reinterpret_cast<const ethtool_gfeatures*>(states.data());
  std::set<std::string> on;
  for (uint32_t i = 0; i < strings->len; ++i) {
    const char* const name = reinterpret_cast<const char*>(strings->data) + i * ETH_GSTRING_LEN;
    if (features->features[i / 32].active >> (i % 32) & 1) on.emplace(name, strnlen(name, ETH_GSTRING_LEN));
  }
  return on;
}

void check_offloads(const netdev::Interface& interface, Findings& findings) {
  const auto on = offloads_of(interface.name);
  if (!on || interface.loopback) return;
  std::vector<const char*> missing;
  if (!on->contains("tx-checksum-ip-generic") && !on->contains("tx-checksum-ipv4")) missing.push_back("tx");
  if (!on->contains("tx-udp-segmentation")) missing.push_back("tx-udp-segmentation");
  // A virtual link hands batches over whole, and has nothing to merge.
  if (!on->contains("rx-gro") && interface.speed_mbps != 0) missing.push_back("gro");
  if (missing.empty()) {
    findings.push_back({ok, interface.name, "offloads are on"});
  } else {
    findings.push_back({warning, interface.name,
                        fmt::format("offloads are off, which costs CPU: {}", fmt::join(missing, ", ")),
                        fmt::format("ethtool -K {} {} on, if the device has them", interface.name,
                                    fmt::join(missing, " on "))});
  }
}

}  // namespace

void check_verbs(Findings& findings) {
  Environment environment = device_environment({});
  // The files of a job that is running are not ours to write to.
  for (const char* name : {"METAROCE_CAPTURE", "METAROCE_KEY_LOG", "METAROCE_LOG", "METAROCE_REPORT"})
    environment[name] = "";
  const auto lines = lines_of(prefix() / "libexec/metaroce/list-devices", environment);
  const auto complaint =
      std::ranges::find_if(lines, [](const auto& line) { return line.find(' ') != line.npos; });
  if (complaint != lines.end()) {
    findings.push_back({fault, "libibverbs", *complaint});
  } else if (lines.empty()) {
    findings.push_back({fault, "libibverbs", "it finds no MetaRoCE device",
                        "bring up an interface with an address; if there is one, build metaroce again"});
  } else {
    findings.push_back({ok, "libibverbs", fmt::format("it opens {}", fmt::join(lines, ", "))});
  }
}

void check_limits(const settings::Settings& settings, Findings& findings) {
  constexpr int wanted = 4 << 20;
  // What an ordinary user gets, even if root asks. The kernel reports twice what it granted.
  const os::Fd socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const auto granted = [&](int buffer) {
    os::set_option(socket.get(), SOL_SOCKET, buffer, INT_MAX / 2);
    return os::get_option(socket.get(), SOL_SOCKET, buffer) / 2;
  };
  const int receive = granted(SO_RCVBUF), send = granted(SO_SNDBUF);
  const std::string sizes = fmt::format("{} KiB to receive, {} KiB to send", receive >> 10, send >> 10);
  if (std::min(receive, send) >= wanted) {
    findings.push_back({ok, "socket buffers", sizes});
  } else {
    findings.push_back({warning, "socket buffers", "only " + sizes + ", so bursts will be dropped",
                        fmt::format("sysctl -w net.core.rmem_max={0} net.core.wmem_max={0}", wanted)});
  }

  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  if (const rlim_t needed = 2 * settings.source_ports * std::max(settings.threads, 1U);
      files.rlim_cur < needed) {
    findings.push_back({warning, "open files",
                        fmt::format("source ports may take most of the {} allowed", files.rlim_cur),
                        fmt::format("ulimit -n {}, or lower the setting `source_ports`", needed)});
  }
}

void check_interface(const netdev::Interface& interface, const settings::Settings& settings,
                     Findings& findings) {
  const uint32_t mtu = path_mtu_of(interface, settings);
  const std::string mtus = fmt::format("MTU {}, so a path MTU of {}", interface.mtu, mtu);
  if (!interface.carrier) {
    findings.push_back({warning, interface.name, "the link is down",
                        interface.up ? "check its cable and the other end"
                                     : fmt::format("ip link set {} up", interface.name)});
  } else if (interface.addresses.empty()) {
    findings.push_back({warning, interface.name, "it has no address", "give it one with `ip address add`"});
  } else if (mtu < 4096) {
    findings.push_back(
        {warning, interface.name, mtus + "; 4096 is faster",
         fmt::format("ip link set {} mtu 9000, on every host, if every switch allows it", interface.name)});
  } else {
    findings.push_back({ok, interface.name, mtus});
  }
  if (interface.framing == wire::Framing::udp) check_offloads(interface, findings);
}

void check_planes(const settings::Settings& settings, std::span<const netdev::Interface> interfaces,
                  Findings& findings) {
  std::vector<std::pair<std::string, const netdev::Interface*>> planes;
  uint32_t largest = 0;
  for (const wire::Prefix& prefix : settings.planes) {
    const auto found = std::ranges::find_if(interfaces, [&](const netdev::Interface& each) {
      return std::ranges::any_of(each.addresses,
                                 [&](const auto& address) { return prefix.contains(address); });
    });
    planes.emplace_back("plane " + prefix.to_string(), found == interfaces.end() ? nullptr : &*found);
    if (found != interfaces.end()) largest = std::max(largest, path_mtu_of(*found, settings));
  }
  for (const auto& [plane, interface] : planes) {
    if (interface == nullptr || !interface->carrier) {
      findings.push_back({fault, plane, "no working interface of this host has an address in it",
                          "bring one up, or take the plane out of the setting `planes`"});
    } else if (path_mtu_of(*interface, settings) < largest) {
      findings.push_back(
          {fault, plane,
           fmt::format("wrong MTU: {} has {}, too little for the path MTU of {} on another plane",
                       interface->name, interface->mtu, largest),
           fmt::format("ip link set {} mtu {}", interface->name, link_mtu_for(largest))});
    } else {
      findings.push_back({ok, plane, "on " + interface->name});
    }
  }
}

}  // namespace metaroce::command
