#include <fmt/core.h>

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
  bool plain = false;
  declare_devices(arguments, interfaces);
  arguments.flag("--plain", plain, "Print NAME=VALUE, for an environment file of systemd or Docker");
  arguments.parse();

  std::string lines;
  for (const auto& [name, value] : device_environment(interfaces)) {
    if (plain && value.find('\n') != std::string::npos) arguments.refuse(name + " holds a line break");
    lines +=
        plain ? fmt::format("{}={}\n", name, value) : fmt::format("export {}={}\n", name, for_shell(value));
  }
  fmt::print("{}", lines);
  return 0;
}

}  // namespace metaroce::command
