#include "tools/command/environment.hpp"
#include "tools/command/subcommands.hpp"

namespace metaroce::command {

int run(Arguments& arguments) {
  std::vector<std::string> interfaces;
  declare_devices(arguments, interfaces);
  const std::vector<std::string> program = arguments.parse_until_program();
  return execute(program, device_environment(interfaces));
}

}  // namespace metaroce::command
