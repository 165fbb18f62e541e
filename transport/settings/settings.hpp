// The settings in force: defaults, then one TOML file, then METAROCE_<KEY>.
#pragma once

#include <cerrno>
#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "transport/core/profile.hpp"
#include "transport/link/faults.hpp"
#include "transport/os/error.hpp"
#include "transport/wire/address.hpp"

namespace metaroce::settings {

// One line that names the place, the fault and what is allowed.
struct Error : os::Error {
  explicit Error(const std::string& message) : os::Error(EINVAL, message) {}
};

struct NamedProfile {
  std::string name;
  std::vector<wire::Prefix> prefixes;
  core::Profile profile;
};

// Back ends by name or by file. `top` is stacked on `beneath`, unless that is empty.
struct BackendChoice {
  std::string top;
  std::string beneath;
};

struct Settings {
  std::vector<BackendChoice> backends{{"software"}};  // An interface goes to the first that takes it.
  std::vector<std::string> devices;                   // Interface names. Empty: every usable one.
  std::string link = "udp";
  std::string same_host = "memory";
  std::string dpdk_ports;    // INTERFACE=DEVICE, with spaces between. Empty: DPDK shares the kernel's.
  std::string dpdk_options;  // For its EAL.
  uint32_t udp_port = 2766;
  uint32_t source_ports = 64;  // Sockets that an engine thread sends from.
  uint32_t threads = 0;        // Engine threads. 0: by the number of cores.
  std::vector<wire::Prefix> planes;
  std::vector<wire::Prefix> drained;  // Local addresses that receive but do not send.
  uint32_t receive_rate_gbps = 0;     // What rate hints share out. 0: measured.
  std::string key_file;               // Empty: packets go in the clear.
  core::Duration key_lifetime = std::chrono::hours(1);
  std::string key_log;
  uint32_t mrc_port = 4791;
  bool mrc_strict = false;  // For a peer that is a NIC: no UDP checksums, and no verbs but MRC's own.
  bool mrc_trimming = true;
  uint32_t mrc_trimmed_dscp = 44;
  uint32_t mrc_last_hop_dscp = 45;
  std::string mrc_paths;  // A file of SRv6 paths.
  metaroce::link::Faults inject;
  std::string capture;  // A pcapng file of the process's packets.
  std::string log;      // A file for changes of state, or "stderr".
  std::string report;   // A file that gets the process's counters when it ends.
  bool debug = false;   // Nothing times out, and each failure is explained.

  core::Profile profile;
  std::vector<NamedProfile> profiles;

  wire::Framing framing() const {
    return link == "ethernet" ? wire::Framing::ethernet
           : link == "esun"   ? wire::Framing::esun
                              : wire::Framing::udp;
  }
  // Whether any profile asks for it.
  bool uses_mrc() const;
  bool is_trimmed(uint32_t dscp) const { return dscp == mrc_trimmed_dscp || dscp == mrc_last_hop_dscp; }
  // The profile with the longest prefix that holds `destination`, or else the top-level one.
  const core::Profile& profile_for(const wire::Address& destination) const;
};

// A value as a file would give it.
using Value = std::variant<bool, uint32_t, double, std::string, std::vector<std::string>>;

struct Explanation {
  struct Line {
    std::string profile;  // Empty at the top level.
    std::string key;
    Value value;
    std::string origin;  // "default", "FILE:LINE" or a variable's name.
  };

  // The keys of a profile that are set anywhere, with their values as a variable would give them.
  std::vector<std::pair<std::string, std::string>> given_in(const std::string& profile) const;

  std::string file;  // Empty if there is none.
  std::vector<Line> lines;
};

// All throw Error.
Settings load();
Explanation explain();
Explanation explain_defaults();
void set(core::Profile& profile, std::string_view key, std::string_view value);

}  // namespace metaroce::settings
