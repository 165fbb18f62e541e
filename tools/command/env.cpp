#include <fmt/core.h>
#include <unistd.h>

#include <string_view>

#include "tools/command/environment.hpp"
#include "tools/command/subcommands.hpp"

namespace metaroce::command {
namespace {

std::string for_shell(std::string_view text) {
  std::string result = "'";
  for (const char letter : text) result += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return result + "'";
}

}  // namespace

int env(Arguments& arguments) {
  std::vector<std::string> interfaces;
  declare_devices(arguments, interfaces);
  arguments.parse();

  Environment environment = device_environment(interfaces);
  // The user's own settings go along, for a launcher that starts from an empty environment.
  for (char** each = environ; *each; ++each) {
    const std::string_view entry = *each;
    const size_t end = entry.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    if (!entry.starts_with("METAROCE_") || end == std::string_view::npos || entry[end] != '=') continue;
    environment.emplace(entry.substr(0, end), entry.substr(end + 1));
  }
  environment.erase("METAROCE_COMMAND");
  for (const auto& [name, value] : environment) fmt::print("export {}={}\n", name, for_shell(value));
  return 0;
}

}  // namespace metaroce::command
