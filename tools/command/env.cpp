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
  declare_devices(arguments, interfaces);
  arguments.parse();

  for (const auto& [name, value] : device_environment(interfaces)) {
    fmt::print("export {}={}\n", name, for_shell(value));
  }
  return 0;
}

}  // namespace metaroce::command
