#include "tools/command/environment.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <stdexcept>

#include "tools/command/libraries.hpp"
#include "transport/netdev/interfaces.hpp"
#include "transport/os/system.hpp"
#include "transport/psp/key_file.hpp"
#include "transport/settings/settings.hpp"

namespace metaroce::command {
namespace {

// Throws unless one of `wanted` is an interface of this host.
void require_any(const std::vector<std::string>& wanted, const char* place) {
  std::vector<std::string> present;
  for (const auto& each : netdev::list_interfaces(netdev::Speeds::skip)) present.push_back(each.name);
  if (wanted.empty() || std::ranges::find_first_of(wanted, present) != wanted.end()) return;
  throw settings::Error(fmt::format("{}: there is no network interface '{}'; choose among {}", place,
                                    fmt::join(wanted, "' or '"), fmt::join(present, ", ")));
}

void add_preload(Environment& environment) {
  const std::filesystem::path preload = library_folder() / "metaroce/libmetaroce-preload.so";
  if (!exists(preload)) {
    throw std::runtime_error(
        fmt::format("{} is missing; build or install all of metaroce", preload.string()));
  }
  if (preload.string().find_first_of(":;$") != std::string::npos) {
    throw std::runtime_error(
        fmt::format("the dynamic loader cannot take ':', ';' or '$' in {}; move metaroce", preload.string()));
  }
  // A space separates the entries of LD_PRELOAD, but not those of the search path.
  const bool search = preload.string().find(' ') != std::string::npos;
  if (search) environment["LD_LIBRARY_PATH"] = with_entry("LD_LIBRARY_PATH", preload.parent_path());
  // A sanitized build works in a stock program only if the sanitizer's runtime is loaded first.
  environment["LD_PRELOAD"] =
      with_entry("LD_PRELOAD", METAROCE_SANITIZER_PRELOAD + (search ? preload.filename() : preload).string());
}

// The user's own settings go along, for a launcher that starts from an empty environment.
void add_own_settings(Environment& environment) {
  for (char** each = environ; *each; ++each) {
    const std::string_view entry = *each;
    const size_t end = entry.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    if (!entry.starts_with("METAROCE_") || end == std::string_view::npos || entry[end] != '=') continue;
    environment.emplace(entry.substr(0, end), entry.substr(end + 1));
  }
  environment.erase("METAROCE_COMMAND");
}

}  // namespace

void declare_devices(Arguments& arguments, std::vector<std::string>& interfaces) {
  arguments.option("--dev", interfaces, "Offer only this interface's device; repeat it for several");
}

Environment device_environment(const std::vector<std::string>& interfaces) {
  os::require_kernel();
  Environment environment;
  for (const std::string& name : interfaces) require_any({name}, "--dev");
  if (!interfaces.empty()) {
    const auto& value = environment["METAROCE_DEVICES"] = fmt::to_string(fmt::join(interfaces, ","));
    setenv("METAROCE_DEVICES", value.c_str(), 1);
  }
  // One file may serve hosts that each have only some of its interfaces.
  const settings::Settings settings = settings::load();
  require_any(settings.devices, "the setting `devices`");
  if (!settings.key_file.empty()) psp::read_key_file(settings.key_file);

  add_preload(environment);
  environment["RDMAV_DRIVERS"] = with_entry("RDMAV_DRIVERS", library_folder() / "libmetaroce");
  add_own_settings(environment);
  add_library_settings(environment);
  return environment;
}

}  // namespace metaroce::command
